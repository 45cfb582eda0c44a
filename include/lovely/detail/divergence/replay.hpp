// Runs the operators of a 16-bit port again in float32.
//
// Note [The replay]
// The noise of all earlier layers can be a tenth of a layer's size, which hides a wrong position or
// a stale token. So each operator runs again on the host in float32, and a layer that has matched
// goes on with its recorded values. The next layer then has only the noise of what the port keeps
// rounded: its weights and its tables. A second run, with those varied by as much, measures it.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/attention.hpp"
#include "lovely/detail/divergence/noise.hpp"
#include "lovely/detail/divergence/shadows.hpp"

LOVELY_BEGIN_DETAIL

/// A call that has ended.
struct EndedCall {
  const RunningCall& running;
  const std::vector<c10::IValue>& values;
  const AttentionStep& step;
  /// For each of its tensor arguments, the epsilon of the coarsest dtype that it was computed from.
  /// Infinite if it has the noise of a layer.
  c10::ArrayRef<double> epsilons;
  c10::ArrayRef<at::Tensor> outputs;
  bool writes;
};

/// Hold a TracerLock.
class Replay {
 public:
  /// The original has rounded each result to that epsilon.
  explicit Replay(double original_epsilon) : original_noise_(noise_for(original_epsilon)) {}

  Shadows shadows;

  /// The layer has once given its recorded output by itself.
  void trust(const LayerUse& layer) { trusted_.insert(layer); }

  /// The replay goes on from these values of the port, unless it has better ones.
  void start_from(const at::Tensor& t) {
    if (!is_ordinary(t) || !has_fractions(t) || !t.is_non_overlapping_and_dense() || shadows.has(t))
      return;
    attempt_on(t, [&] {
      unobserved([&] { shadows.assign(t, constant(t, noise_for(epsilon_of(dtype_of(t))))); });
    });
  }

  /// Call it before an operator runs. `is_activation` takes a tensor.
  template <class IsActivation>
  void prepare(const RunningCall& running, IsActivation is_activation) {
    const Operands& arguments = running.arguments;
    const auto has_shadow = [&](const Operand& each) { return shadows.has(each.tensor); };
    if (running.role().allocates || std::none_of(arguments.begin(), arguments.end(), has_shadow))
      return;
    for (const Operand& argument : arguments) {
      const at::Tensor& t = argument.tensor;
      if (!argument.is_read || !is_ordinary(t)) continue;
      attempt_on(t, [&] {
        if (shadows.is_watched(t) &&
            (!running.role().makes_view || is_copy(running.call->op->name)) &&
            unobserved([&] { return shadows.has_changed(t); }))
          shadows.forget(t);
      });
      // What the operator adds to will be gone.
      if (argument.is_written && !running.role().only_moves && !is_statistic(running, argument) &&
          !is_activation(t))
        start_from(t);
    }
  }

  /// What cannot be replayed leaves its outputs without a shadow. Returns false if that ends the
  /// replay of an argument.
  bool follow(const EndedCall& call) {
    const Operands& results = call.running.results;
    const auto is_new = [](const Operand& result) { return result.is_new; };
    if ((!call.writes && std::none_of(results.begin(), results.end(), is_new)) ||
        std::none_of(call.outputs.begin(), call.outputs.end(), has_fractions))
      return true;
    const Operands& arguments = call.running.arguments;
    const bool had_shadow =
        std::any_of(arguments.begin(), arguments.end(),
                    [&](const Operand& each) { return each.is_read && shadows.has(each.tensor); });
    bool is_done = false;
    if (can_replay(call)) {
      const Replayed origin = origin_of(call);
      // Most of the work is in the layers, and after one check they need no other.
      if (!origin.is_mixed && origin.misses.empty() && origin.layer && !call.writes &&
          trusted_.count(*origin.layer) > 0)
        return true;
      attempt_on(call.outputs[0], [&] {
        is_done = unobserved([&] {
          if (!replay(call, origin)) return false;
          // This is how a cache is made.
          if (call.writes || call.running.role().only_moves) shadows.watch(call.outputs[0]);
          return true;
        });
      });
    }
    for (size_t i = 0; !is_done && i < call.outputs.size(); ++i) {
      if (call.writes || results[i].is_new) shadows.forget(call.outputs[i]);
    }
    if (call.running.role().is_embedding) start_from(call.outputs[0]);
    return is_done || !had_shadow;
  }

  /// It fails if the host has no such kernel, or if a tensor has several elements in one place.
  template <class Work>
  void attempt_on(const at::Tensor& t, Work work) {
    try {
      work();
    } catch (const std::exception&) {
      shadows.forget(t);
    }
  }

 private:
  /// The usual error of a rounding to that epsilon, where it matters.
  static double noise_for(double epsilon) {
    return is_narrow(epsilon) ? std::min(epsilon, 1.0) / 4 : 0;
  }

  static bool is_statistic(const RunningCall& running, const Operand& argument) {
    return running.role().parameters[argument.position].name.rfind("running_", 0) == 0;
  }

  static bool is_cast(const EndedCall& call) { return is_copy(call.running.call->op->name); }

  bool can_replay(const EndedCall& call) const {
    const Operator& op = *call.running.call->op;
    const Operands& arguments = call.running.arguments;
    if (op.name.rfind("aten::", 0) != 0 || op.role.allocates || arguments.empty() ||
        call.running.is_still_writing || (call.writes && call.outputs.size() > 1) ||
        !std::all_of(call.outputs.begin(), call.outputs.end(), is_ordinary))
      return false;
    // A chain starts where values are first rounded.
    bool has_start = is_cast(call) && !is_narrow(call.epsilons[0]) && !arguments[0].is_parameter &&
                     has_fractions(arguments[0].tensor);
    for (size_t i = 0; i < (is_cast(call) ? 1 : arguments.size()); ++i) {
      const Operand& argument = arguments[i];
      if (!is_ordinary(argument.tensor)) return false;
      if (shadows.has(argument.tensor)) {
        has_start |= argument.is_read || argument.is_written;
      } else if (argument.is_read) {
        // What an operator has overwritten is gone, unless it has only moved values there.
        const bool is_lost =
            argument.is_written && !op.role.only_moves && !is_statistic(call.running, argument);
        // Noise may choose another expert, but to put a cache in the order of the beams is safe.
        const bool reorders_cache =
            op.role.only_moves && !has_fractions(argument.tensor) && arguments[0].tensor.dim() > 3;
        if (is_lost || !(is_finite(call.epsilons[i]) || reorders_cache)) return false;
      }
    }
    return has_start && (is_cast(call) || call.values.size() == op.role.parameters.size());
  }

  /// A draw would change the program's random numbers.
  static bool may_draw(const c10::OperatorHandle& handle, const EndedCall& call) {
    const auto& parameters = call.running.role().parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string& name = parameters[i].name;
      if (((name == "dropout_p" || name == "dropout") && call.values[i] == c10::IValue(0.0)) ||
          (name == "train" && call.values[i] == c10::IValue(false)))
        return false;
    }
    return handle.hasTag(at::Tag::nondeterministic_seeded);
  }

  /// Returns whether it has run.
  bool replay(const EndedCall& call, Replayed origin) {
    const Operator& op = *call.running.call->op;
    if (is_cast(call)) {
      const at::Tensor& output = call.outputs[0];
      const at::Tensor& source = call.running.arguments[0].tensor;
      origin.versions =
          (shadows.has(source) ? shadows.views_of(source) : constant(source, 0)).versions;
      origin.change_each([&](const at::Tensor& t) { return t.reshape(output.sizes()); });
      shadows.assign(output, std::move(origin));
      return true;
    }
    const c10::OperatorHandle handle =
        c10::Dispatcher::singleton().findSchemaOrThrow(op.name.c_str(), op.overload.c_str());
    if (may_draw(handle, call)) return false;
    const std::vector<Replayed> arguments = arguments_of(call, origin);
    std::vector<Replayed> results(call.writes ? 0 : call.outputs.size(), origin);
    for (const Replayed::Version version : Replayed::kVersions) {
      const auto has_it = [&](const Replayed& each) { return each.has(version); };
      if (std::none_of(arguments.begin(), arguments.end(), has_it)) continue;
      std::vector<c10::IValue> stack = stack_of(call, arguments, version);
      handle.callBoxed(stack);
      for (size_t i = 0; i < results.size(); ++i) {
        const Operand& result = call.running.results[i];
        const c10::IValue& value = stack[result.position];
        results[i].versions[version] =
            result.item ? value.toTensorList().get(*result.item) : value.toTensor();
      }
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (call.running.results[i].is_new && has_fractions(call.outputs[i]))
        shadows.assign(call.outputs[i], std::move(results[i]));
    }
    return true;
  }

  /// All but the values of the call's results.
  Replayed origin_of(const EndedCall& call) const {
    Replayed origin;
    origin.is_mixed = call.step.mixes_values;
    origin.is_noisy_by_channel = has_any_of(call.running.call->op->name,
                                            {"conv", "batch_norm", "instance_norm", "group_norm"});
    for (const Operand& argument : call.running.arguments) {
      const at::Tensor& t = argument.tensor;
      if (const Replayed* own = shadows.whole_of(t)) {
        origin.inherit(*own);
      } else if (call.step.is_layer && t.dim() > 1) {
        origin.layer = {first_element(t), call.running.call->op, call.running.arguments.size(),
                        call.outputs[0].numel()};
      }
      if (is_cast(call)) break;
    }
    return origin;
  }

  /// One for each tensor argument.
  std::vector<Replayed> arguments_of(const EndedCall& call, Replayed origin) {
    const Operands& operands = call.running.arguments;
    const OperatorRole& role = call.running.role();
    const auto is_output = [&](const Operand& operand) {
      const auto is_it = [&](const at::Tensor& output) { return output.is_same(operand.tensor); };
      return operand.is_written && has_fractions(operand.tensor) &&
             std::any_of(call.outputs.begin(), call.outputs.end(), is_it);
    };
    // To vary a linear layer's input has the effect of varying its weights, for far less work.
    const auto is_weight = [&](const at::Tensor& t) {
      return call.step.is_layer && t.dim() == 2 && !shadows.has(t);
    };
    double noise_of_shadows = role.only_moves ? 0 : original_noise_;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_weight(operands[i].tensor))
        noise_of_shadows = std::max(noise_of_shadows, noise_for(call.epsilons[i]));
    }
    std::vector<Replayed> arguments(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      const at::Tensor& t = operands[i].tensor;
      Replayed& own = arguments[i];
      if (is_output(operands[i])) continue;
      if (shadows.has(t)) {
        own = shadows.views_of(t);
        if (noise_of_shadows > 0)
          own.versions[Replayed::Varied] = varied(own[Replayed::Varied], noise_of_shadows);
      } else if (call.step.is_layer && t.dim() > 2) {
        own = constant(t.flatten(1), noise_for(call.epsilons[i]));
        own.change_each([&](const at::Tensor& kernel) { return kernel.view(t.sizes()); });
      } else {
        own = constant(t, is_weight(t) ? 0 : noise_of_constant(call, i));
      }
      // The port's running statistics must not be updated twice.
      if (operands[i].is_written) own.change_each([](const at::Tensor& x) { return x.clone(); });
      for (const Replayed::Version version : Replayed::kVersions) {
        if (own.has(version)) origin.versions[version] = own[version];
      }
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_output(operands[i])) arguments[i] = shadows.views_for(operands[i].tensor, origin);
    }
    return arguments;
  }

  static double noise_of_constant(const EndedCall& call, size_t index) {
    const Operand& operand = call.running.arguments[index];
    const double noise = has_fractions(operand.tensor) ? noise_for(call.epsilons[index]) : 0;
    // Keys or values from before the tracer's time have the noise of their layers.
    const bool may_be_cache = operand.tensor.dim() > 2 && !operand.is_parameter &&
                              (operand.item || (call.step.mixes_values && operand.position < 3));
    return noise > 0 && may_be_cache ? Shadows::kRoughness : noise;
  }

  static std::vector<c10::IValue> stack_of(const EndedCall& call,
                                           const std::vector<Replayed>& arguments,
                                           Replayed::Version version) {
    std::vector<c10::IValue> stack = call.values;
    for (size_t i = 0; i < stack.size(); ++i) {
      const std::string& name = call.running.role().parameters[i].name;
      if (stack[i].isList()) stack[i] = stack[i].toList().copy();
      if (stack[i].isDevice()) stack[i] = c10::Device(c10::kCPU);
      if (name == "half_to_float") stack[i] = false;
      if (name == "dtype" && stack[i].isInt() && c10::isFloatingType(stack[i].toScalarType()))
        stack[i] = c10::kFloat;
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Operand& operand = call.running.arguments[i];
      const at::Tensor& t = arguments[i][version];
      if (operand.item) {
        stack[operand.position].toList().set(*operand.item, t);
      } else {
        stack[operand.position] = t;
      }
    }
    return stack;
  }

  Replayed constant(const at::Tensor& t, double noise) {
    const at::Tensor plain = widened(t);
    return {{plain, noise > 0 ? varied(plain, noise) : at::Tensor()}};
  }

  /// Each value moves by about that share, up or down by its row and its column.
  at::Tensor varied(const at::Tensor& t, double noise) {
    if (t.dim() == 0) return t.mul(1 + noise);
    const int64_t columns = t.size(-1);
    const int64_t rows = t.dim() > 1 && original_noise_ > 0 ? t.size(-2) : 0;
    // Each call has other signs, or the moves would add up or cancel.
    constexpr int64_t kStarts = 251;
    start_ = (start_ + 37) % kStarts;
    if (const int64_t count = kStarts + columns + rows; !signs_.defined() || signs_.numel() < count)
      signs_ = at::arange(1, 2 * count, c10::kDouble).square().sin().sign().to(c10::kFloat);
    at::Tensor moves = signs_.narrow(0, start_, columns);
    if (rows > 0) moves = moves.add(signs_.narrow(0, start_ + columns, rows).unsqueeze(1), 0.7);
    if (t.is_complex()) return t.addcmul(t, moves, noise);
    // A mask's fill is rounded alike for all keys, so it adds no noise to a padded query.
    const at::Tensor sizes = t.nan_to_num(0, 0, 0);
    return t.addcmul(sizes.masked_fill(sizes.lt(-6e4), 0), moves, noise);
  }

  double original_noise_;
  std::set<LayerUse> trusted_;
  at::Tensor signs_;
  int64_t start_ = 0;
};

LOVELY_END_DETAIL
