// Finds the module and the pass of each call.
//
// Note [Passes]
// A C++ module has no hook that says when `forward` starts. So a pass starts with the first call
// that combines a tensor of the model with an input. The next one starts after a backward pass, or
// when that operator takes that module's tensors again. A module may be used twice in one pass,
// though: then it is called from another place, on something that this pass has computed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/model_tensors.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/contents.hpp"

namespace lovely::detail {

LOVELY_SHARED uint32_t next_model_id() {
  static std::atomic<uint32_t> count{0};
  return ++count;
}

/// Safe on any thread.
class Model : public ModelTensors {
 public:
  using ModelTensors::ModelTensors;
  using Source = InModel::Source;

  /// Blank if the call was made while this model was not watched.
  InModel place_of(const Call& call) const {
    for (const InModel& place : call.models) {
      if (place.model == id_) return place;
    }
    return {};
  }

  /// The hook asks this once for each operator, before the listeners get it.
  InModel place_operator(const RunningCall& running) {
    const Call& call = *running.call;
    if (call.phase == Phase::Backward) return inherited(call.parent.get());
    Progress& progress = progress_.get();
    const uint64_t backward_nodes = backward_nodes_.load(std::memory_order_relaxed);
    if (std::exchange(progress.backward_nodes, backward_nodes) != backward_nodes) {
      progress.has_ended = true;
      progress.last_module = InModel::kNoModule;
    }
    const Inputs inputs = inputs_of(running);
    InModel place{id_, inputs.module, progress.pass, inputs.module != InModel::kNoModule};
    if (call.phase == Phase::Update) return place;

    if (place.is_exact) {
      progress.last_module = place.module;
      progress.last_call = call.number;
    } else if (!call.scope || call.scope->first_call <= progress.last_call) {
      place.module = progress.last_module;
    }
    // A thread can take over a pass that another has started.
    if (inputs.latest_pass > progress.pass) {
      progress.pass = inputs.latest_pass;
      progress.has_ended = false;
    } else if (inputs.has_weights && (inputs.has_outside || inputs.latest_pass > 0)) {
      const Start start{call.op, place.module, inputs.first_tensor, call.stack->hash};
      place.starts_pass = starts_pass(running, inputs, start, progress);
      if (place.starts_pass) {
        progress.pass = ++passes_;
        progress.start = start;
        progress.has_ended = false;
      }
    }
    place.pass = progress.pass;
    const bool is_running = progress.pass > 0 && !progress.has_ended;
    if (inputs.latest_pass > 0 || (inputs.has_weights && inputs.has_outside && is_running)) {
      place.source = Source::Activation;
    } else if (inputs.has_weights) {
      place.source = Source::Weights;
    }
    return place;
  }

  /// The same for a node. `leaf` is the tensor whose gradient it accumulates, if it does.
  InModel place_node(const Call& call, const at::Tensor& leaf) {
    InModel place = inherited(call.parent.get());
    if (const auto index = leaf.defined() ? find(leaf) : std::nullopt) {
      place.module = tensors()[*index].module;
      place.is_exact = true;
    }
    // The backward pass of another model ends no pass of this one.
    if (place.is_exact || place.source != Source::Outside) ++backward_nodes_;
    return place;
  }

  /// The next call that can start a pass does, as after a backward pass.
  void end_pass() { ++backward_nodes_; }

 private:
  /// The call that a pass started with.
  struct Start {
    const Operator* op = nullptr;
    int32_t module = InModel::kNoModule;
    std::optional<uint32_t> tensor;
    size_t stack = 0;
  };

  struct Progress {
    uint32_t pass = 0;
    Start start;
    /// A backward pass has run since it started.
    bool has_ended = false;
    uint64_t backward_nodes = 0;
    int32_t last_module = InModel::kNoModule;
    uint64_t last_call = 0;
  };

  struct Inputs {
    /// The innermost one that has all the model's tensors among them.
    int32_t module = InModel::kNoModule;
    std::optional<uint32_t> first_tensor;
    bool has_weights = false;
    bool has_outside = false;
    /// One of them comes from a backward pass.
    bool has_gradient = false;
    /// Of the activations among them; 0 if there is none.
    uint32_t latest_pass = 0;
  };

  InModel inherited(const Call* parent) const {
    InModel place = parent != nullptr ? place_of(*parent) : InModel();
    place.model = id_;
    place.starts_pass = false;
    return place;
  }

  Inputs inputs_of(const RunningCall& running) {
    Inputs inputs;
    c10::SmallVector<const Tensor*, 4> taken;
    const auto is_layer_input = [&](const Operand& operand) {
      return running.role().parameters[operand.position].is_layer_input;
    };
    const bool is_layer =
        std::any_of(running.arguments.begin(), running.arguments.end(), is_layer_input) &&
        std::any_of(
            running.arguments.begin(), running.arguments.end(), [&](const Operand& operand) {
              return !is_layer_input(operand) &&
                     (is_unknown() ? operand.is_parameter : find(operand.tensor).has_value());
            });
    for (const Operand& operand : running.arguments) {
      if ((!operand.is_read && !operand.is_written) || impl_of(operand.tensor).is_wrapped_number())
        continue;
      // Learned queries, or a buffer of positions, are an input to the layer that takes them.
      const bool is_input = is_layer && is_layer_input(operand);
      if (is_unknown() && !is_input && operand.is_parameter) {
        if (!inputs.first_tensor)
          inputs.first_tensor =
              static_cast<uint32_t>(reinterpret_cast<uintptr_t>(memory_of(operand.tensor)));
        inputs.has_weights = true;
        continue;
      }
      if (const auto index = is_input ? std::nullopt : find(operand.tensor)) {
        taken.push_back(&tensors()[*index]);
        if (!inputs.first_tensor) inputs.first_tensor = index;
        inputs.has_weights = true;
        continue;
      }
      const bool is_gradient = operand.maker && operand.maker->phase != Phase::Forward;
      const InModel made = operand.maker && !is_gradient ? place_of(*operand.maker) : InModel();
      if (made.source == Source::Activation) {
        inputs.latest_pass = std::max(inputs.latest_pass, made.pass);
      } else if (made.source == Source::Weights && !is_input) {
        inputs.has_weights = true;
      } else {
        inputs.has_outside = true;
        inputs.has_gradient |= is_gradient && !is_input;
      }
    }
    inputs.module =
        is_unknown() && inputs.first_tensor ? 0 : module_with(taken, running.role().is_embedding);
    return inputs;
  }

  int32_t module_with(c10::ArrayRef<const Tensor*> taken, bool is_embedding) const {
    int32_t module = InModel::kNoModule;
    // A tensor that is not tied, such as a bias, tells which owner of a tied one is running.
    for (const bool is_tied : {false, true}) {
      for (const Tensor* tensor : taken) {
        const std::vector<int32_t>& owners = tensor->owners;
        if ((owners.size() > 1) != is_tied || std::count(owners.begin(), owners.end(), module) > 0)
          continue;
        const int32_t own = is_embedding ? tensor->as_embedding : tensor->module;
        module = module == InModel::kNoModule ? own : common_module(module, own);
      }
    }
    return module;
  }

  /// See Note [Passes].
  static bool starts_pass(const RunningCall& running, const Inputs& inputs, const Start& start,
                          const Progress& progress) {
    const bool is_same_start = start.op == progress.start.op &&
                               start.module == progress.start.module &&
                               start.tensor == progress.start.tensor;
    if (progress.pass == 0) return true;
    // A running average of the weights, or a look at them and their gradients, is no pass.
    if (progress.has_ended)
      return is_same_start || running.call->builds_graph ||
             (!running.role().is_simple && !inputs.has_gradient);
    return is_same_start &&
           (start.stack == progress.start.stack || inputs.latest_pass != progress.pass);
  }

  const uint32_t id_ = next_model_id();
  std::atomic<uint32_t> passes_{0};
  std::atomic<uint64_t> backward_nodes_{0};
  PerThread<Progress> progress_;
};

}  // namespace lovely::detail
