// Judges the gradient of each parameter, and what the optimizer's step does to it.
//
// Note [Updates]
// A weight hides its update, so the difference is judged. Two things blur that. The weight is
// rounded after the step. And an optimizer such as Adam divides by the gradient's size, so where a
// gradient is mostly rounding, the update is too. Both are known for each element, and are taken
// off its error. What is left is as exact as a forward pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/judgement.hpp"
#include "lovely/detail/divergence/pass.hpp"
#include "lovely/detail/inspect/summary_of.hpp"

LOVELY_BEGIN_DETAIL

/// Hold a TracerLock.
class Training {
 public:
  Training(const Recording& recording, const Names& names, const Options& printing)
      : recording_(recording), names_(names), printing_(printing) {
    // Running statistics change in the forward pass.
    note_tensors(true);
  }

  /// `call` is the node that adds the gradient to the leaf.
  void add_gradient(Pass& pass, const Noise& noise, const at::Tensor& leaf, const Opened& weight,
                    const Opened& gradient, const CallRef& call) {
    const std::optional<uint32_t> index =
        names_.model() != nullptr ? names_.model()->find(leaf) : std::nullopt;
    Entry* entry = entry_for(pass, leaf, index, gradient);
    if (!std::exchange(has_noted_, true)) note_tensors(false);
    if (entry == nullptr && !index) return;
    Parameter& parameter =
        parameters_.try_emplace(&impl_of(leaf), Parameter{weak_tensor(leaf)}).first->second;
    parameter.name = entry != nullptr         ? entry->reference.recorded->subject
                     : parameter.name.empty() ? names_.model()->tensors()[*index].name
                                              : parameter.name;
    parameter.call = call;
    parameter.is_bound |= entry != nullptr;
    if (recording_.has_updates && !parameter.before.defined())
      parameter.before = unobserved(
          [&] { return weight.values.to(c10::kCPU, weight.values.scalar_type(), false, true); });
    if (entry == nullptr) return;

    const Reference& reference = entry->reference;
    Counterpart ours = counterpart_of(reference, gradient, call);
    if (!entry->nearest && gradient.values.numel() != reference.numel) entry->nearest = ours;
    if (gradient.values.numel() != reference.numel) return;
    parameter.place = ours.place;
    Judgement& judged =
        ours.judgement.emplace(Judging(noise, reference, gradient.values, ours.place,
                                       {std::max(gradient.epsilon, pass.epsilon)})
                                   .result());
    if (!judged.matches && !noise.has_threshold() &&
        is_zero_but_for_rounding(judged, largest_beside(pass, *entry))) {
      judged.matches = true;
      ours.note = "zero but for rounding";
    }
    if (recording_.has_updates) {
      const at::Tensor expected = reference.values();
      unobserved([&] {
        const auto add = [](at::Tensor& sum, const at::Tensor& t) {
          sum = sum.defined() ? sum.add(on_host(t, true)) : on_host(t, true).clone();
        };
        add(parameter.our_gradient, arranged(gradient.values, reference, ours.place));
        add(parameter.their_gradient, expected);
      });
    }
    settle(*entry, std::move(ours), gradient.values);
  }

  struct Step {
    /// A parameter that only the port has changed.
    std::string surplus;
    /// How far the weights have moved apart, as a share of their size.
    double drift = 0;
    /// For each parameter that was updated, its new `shakiness`.
    std::vector<std::pair<const void*, at::Tensor>> updated;
  };

  /// Judges the updates of the pass by the parameters as they are now.
  Step judge_updates(Pass& pass, const Noise& noise) const {
    Step step;
    std::map<std::string, Entry*> updates;
    std::map<int32_t, Entry*> by_index;
    for (Entry& entry : pass.entries) {
      if (entry.role() != Role::Update) continue;
      updates.emplace(entry.reference.recorded->subject, &entry);
      if (entry.module != Names::kNone) by_index.emplace(entry.module, &entry);
    }
    for (const auto& item : parameters_) {
      const Parameter& parameter = item.second;
      const at::Tensor leaf =
          parameter.before.defined() ? tensor_behind(parameter.weak) : at::Tensor();
      const Opened now = leaf.defined() ? open_values(leaf, true) : Opened();
      if (!now.values.defined() || now.values.sizes() != parameter.before.sizes()) continue;
      // It is rounded as the recorders round it.
      const at::Tensor change = unobserved([&] {
        const bool is_wide = needs_double(now.values);
        return on_host(on_host(now.values, is_wide).sub(on_host(parameter.before, is_wide)), true);
      });
      Entry* wanted = parameter.is_bound && updates.count(parameter.name) > 0
                          ? updates.at(parameter.name)
                      : by_index.count(parameter.index) > 0 ? by_index.at(parameter.index)
                                                            : nullptr;
      if (wanted != nullptr && change.numel() == wanted->reference.numel) {
        step.updated.emplace_back(item.first,
                                  judge_update(*wanted, parameter, change, now, noise, step.drift));
      } else if (wanted == nullptr && !parameter.is_buffer &&
                 unobserved([&] { return change.ne(0).any().item<bool>(); })) {
        step.surplus =
            step.surplus.empty() ? parameter.name : std::min(step.surplus, parameter.name);
      }
    }
    return step;
  }

  /// The next step starts from the parameters as they are then.
  void end_step(const Step& step) {
    for (const auto& [key, shakiness] : step.updated) {
      Parameter& parameter = parameters_.at(key);
      parameter.before = parameter.our_gradient = parameter.their_gradient = at::Tensor();
      parameter.shakiness = shakiness;
      has_noted_ = false;
    }
    if (!step.updated.empty()) note_tensors(true);
  }

 private:
  struct Parameter {
    WeakTensor weak;
    std::string name = {};
    /// Its place in the model, and whether `name` is that of a gradient of the reference.
    int32_t index = Names::kNone;
    bool is_bound = false;
    bool is_buffer = false;
    CallRef call = {};
    Placement place = {};
    /// Its values before the step.
    at::Tensor before = {};
    /// The sums since then, in the reference's shape.
    at::Tensor our_gradient = {};
    at::Tensor their_gradient = {};
    /// For each element, the largest relative error that its gradient has had in an earlier step.
    at::Tensor shakiness = {};
  };

  /// An optimizer may also change a tensor that gets no gradient.
  void note_tensors(bool buffers) {
    for (size_t i = 0; recording_.has_updates && names_.model() != nullptr &&
                       i < names_.model()->tensors().size();
         ++i) {
      const Model::Tensor& tensor = names_.model()->tensors()[i];
      const at::Tensor t = tensor_behind(tensor.weak);
      if (!t.defined() || tensor.is_buffer != buffers ||
          (buffers && !is_running_statistic(tensor.name)))
        continue;
      Parameter& parameter =
          parameters_
              .try_emplace(&impl_of(t), Parameter{tensor.weak, tensor.name, static_cast<int32_t>(i),
                                                  false, buffers})
              .first->second;
      const at::Tensor values =
          parameter.before.defined() ? at::Tensor() : open_values(t, true).values;
      if (values.defined())
        parameter.before =
            unobserved([&] { return values.to(c10::kCPU, values.scalar_type(), false, true); });
    }
  }

  /// By its name, or else the gradient of its size that is nearest.
  Entry* entry_for(Pass& pass, const at::Tensor& leaf, std::optional<uint32_t> index,
                   const Opened& gradient) const {
    auto known = parameters_.find(&impl_of(leaf));
    if (known != parameters_.end() && !known->second.is_bound) known = parameters_.end();
    Entry* nearest = nullptr;
    double least = infinity();
    for (const size_t i : pass.gradients) {
      Entry& entry = pass.entries[i];
      if (entry.match || entry.nearest) continue;
      const std::string& subject = entry.reference.recorded->subject;
      if (known != parameters_.end() ? known->second.name == subject
                                     : index && entry.module == static_cast<int32_t>(*index))
        return &entry;
      if (known != parameters_.end() || entry.module != Names::kNone ||
          entry.reference.numel != gradient.values.numel())
        continue;
      const Reference& reference = entry.reference;
      const double estimate = std::min(
          reference.best_layout(gradient.sample).second,
          fit_line(gradient.sample, reference.layouts[0].sample).value_or(Fit{0, 0, 1}).rest +
              0.01);
      // Of those that are all unlike it, the first is meant.
      if (nearest == nullptr || estimate < std::min(least, kRelated))
        std::tie(nearest, least) = std::pair(&entry, estimate);
    }
    return nearest;
  }

  static Counterpart counterpart_of(const Reference& reference, const Opened& ours,
                                    const CallRef& call) {
    Counterpart counterpart{std::nullopt, call,
                            std::make_shared<Sighting>(Sighting{ours.shape, ours.sample})};
    if (ours.values.numel() == reference.numel)
      std::tie(counterpart.place.layout, counterpart.estimate) = reference.best_layout(ours.sample);
    return counterpart;
  }

  void settle(Entry& entry, Counterpart ours, const at::Tensor& values) const {
    if (ours.judgement->matches) {
      entry.match = std::move(ours);
      return;
    }
    ours.seen = std::make_shared<Sighting>(
        Sighting{ours.seen->shape, ours.seen->sample,
                 summary_in_operator(values, printing_, printing_.show_histogram)});
    entry.nearest = std::move(ours);
  }

  /// The size of the largest gradient of the same module.
  static double largest_beside(const Pass& pass, const Entry& entry) {
    const std::string& subject = entry.reference.recorded->subject;
    const std::string module = subject.substr(0, subject.rfind('.') + 1);
    double largest = 0;
    for (const size_t i : pass.gradients) {
      const Reference& other = pass.entries[i].reference;
      if (other.recorded->subject.rfind(module, 0) == 0) largest = std::max(largest, other.scale);
    }
    return largest;
  }

  /// See Note [Updates]. Returns the new shakiness.
  at::Tensor judge_update(Entry& entry, const Parameter& parameter, const at::Tensor& change,
                          const Opened& now, const Noise& noise, double& drift) const {
    const Reference& reference = entry.reference;
    const at::Tensor stored = reference.values();
    Judgement judged;
    judged.origin = {now.epsilon};
    judged.limits = noise.least_limits(reference, judged.origin);
    // A mean is the small rest of a large sum.
    if (parameter.is_buffer)
      judged.limits.whole = std::min(
          std::max(judged.limits.part, 100 * noise.limits(reference, judged.origin).whole), 0.3);
    at::Tensor shakiness;
    unobserved([&] {
      const auto norm = [](const at::Tensor& t) { return t.norm().item<double>(); };
      const at::Tensor theirs = on_host(stored, true);
      const at::Tensor ours = arranged(change, reference, parameter.place);
      const at::Tensor weight =
          arranged(on_host(parameter.before, true), reference, parameter.place)
              .abs()
              .add(theirs.abs());
      shakiness = theirs.new_zeros({});
      if (parameter.our_gradient.defined()) {
        const at::Tensor larger =
            parameter.our_gradient.abs().maximum(parameter.their_gradient.abs());
        shakiness =
            parameter.our_gradient.sub(parameter.their_gradient).abs().div(larger).nan_to_num(0);
      }
      if (parameter.shakiness.defined()) shakiness = shakiness.maximum(parameter.shakiness);
      const double epsilon = noise.has_threshold() && judged.limits.whole == 0
                                 ? 0
                                 : std::max(now.epsilon, reference.epsilon);
      const at::Tensor blur =
          weight.mul(epsilon).add(theirs.abs().add(ours.abs()).mul(shakiness), 2);
      const at::Tensor miss = ours.sub(theirs).abs();
      const double rest = norm(miss.sub(blur).clamp_min(0));
      judged.difference.error = rest == 0 ? 0 : is_finite(rest) ? rest / norm(theirs) : infinity();
      judged.matches = judged.error() <= judged.limits.whole;
      if (norm(weight) > 0 && !parameter.is_buffer)
        drift = std::max(drift, norm(miss) / norm(weight));
      const auto count = [](const at::Tensor& t) { return t.sum().item<double>(); };
      if (norm(miss) > 0 &&
          count(theirs.abs().gt(weight.mul(4 * epsilon))) < count(theirs.ne(0)) / 10)
        judged.doubt =
            "the step is lost in the rounding of the weight: raise the learning rate on both "
            "sides, or train in float32";
    });
    Opened opened = open_values(change, false);
    opened.shape = now.shape;
    Counterpart ours{std::nullopt, parameter.call,
                     std::make_shared<Sighting>(Sighting{now.shape, opened.sample}),
                     parameter.place};
    ours.judgement = std::move(judged);
    settle(entry, std::move(ours), unobserved([&] { return change.to(c10::kFloat); }));
    return shakiness;
  }

  const Recording& recording_;
  const Names& names_;
  const Options& printing_;
  /// The model's parameters have been noted since the last step.
  bool has_noted_ = false;
  /// By their TensorImpl.
  std::map<const void*, Parameter> parameters_;
};

LOVELY_END_DETAIL
