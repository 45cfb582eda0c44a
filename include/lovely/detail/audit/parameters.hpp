// Follows each parameter from its use, through its gradient, to its update.
//
// Note [Steps]
// An optimizer has no hook. So an update is a write to a parameter from something that a backward
// pass has given, which leaves out clamping and averaging. A step is all the updates up to the next
// forward or backward pass, or up to one that repeats an operator on the same parameter.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/audit/forward_graph.hpp"
#include "lovely/detail/audit/notes.hpp"
#include "lovely/detail/calls/model.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

struct AuditedParameter {
  std::string name;
  bool is_in_model;
  /// The optimizers that have it. One may list it twice, if it is tied.
  c10::SmallVector<size_t, 1> optimizers = {};
  /// The first call that took it.
  CallRef use = {};
  /// The latest that did, and the one behind its gradient, if the whole model was in eval mode
  /// then.
  CallRef pending_eval = {};
  CallRef use_in_eval = {};
  std::optional<ForwardGraph::Cut> cut = std::nullopt;
  /// The backward passes that have brought it a gradient, and the call that began the last.
  int64_t gradients = 0;
  CallRef backward = {};
  /// Its gradient has come since the last step, and has not been cleared.
  bool is_fresh = false;
  /// The gradient that the last step has used, until it is cleared.
  std::optional<WeakMemory> spent = std::nullopt;
  /// That gradient was there during the step of another optimizer, and has not been used.
  bool is_foreign = false;
  /// A new gradient has been added to that one.
  bool is_mixed = false;
  /// The number of steps at its last gradient, and when one was last dropped unused.
  int64_t gradient_step = -1;
  int64_t dropped_at = -2;
  /// It has had a gradient from a pass in eval mode while the audit was awake.
  bool is_used_in_eval = false;
  bool is_copied = false;
  /// The last step that updated it, from 1, and the operator that did.
  int64_t step = 0;
  const Operator* updater = nullptr;
};

inline AuditNote eval_mode_note(const CallRef& call) {
  return {Mistake::TrainsInEvalMode, call, "the model is trained in eval mode",
          "Call train() before each epoch, since eval() lasts."};
}

/// Hold a TracerLock.
class AuditedParameters {
 public:
  AuditedParameters(Model& model, const Contents& optimizers)
      : model_(model), others_(std::make_shared<ModelTensors>(not_in(model, optimizers))) {
    for (const Model::Tensor& tensor : model.tensors()) all_.push_back({tensor.name, true});
    for (const Model::Tensor& tensor : others_->tensors()) all_.push_back({tensor.name, false});
    std::map<std::string, size_t> numbers;
    for (const NamedTensor& named : optimizers.tensors) {
      if (named.role == NamedTensor::Role::OptimizerState || !named.tensor.defined()) continue;
      // A plain list of tensors stands for an optimizer that is written by hand.
      const std::string owner =
          named.number ? named.name.substr(0, named.name.rfind("param_groups.")) : "";
      const size_t optimizer = numbers.emplace(owner, numbers.size()).first->second;
      auto& owners = all_[*find(named.tensor)].optimizers;
      owners.push_back(optimizer);
    }
    optimizers_.resize(numbers.size());
    has_line_search_ = std::any_of(
        optimizers.values.begin(), optimizers.values.end(), [](const NamedValue& named) {
          return named.value.isString() && named.value.toStringRef() == "LBFGS";
        });
  }

  std::optional<size_t> find(const at::Tensor& t) {
    if (const auto index = model_.find(t)) return *index;
    const auto other = others_->find(t);
    return other ? std::optional(model_.tensors().size() + *other) : std::nullopt;
  }

  AuditedParameter& operator[](size_t index) { return all_[index]; }
  const std::vector<AuditedParameter>& all() const { return all_; }
  bool has_optimizer() const { return !optimizers_.empty(); }
  int64_t steps() const { return steps_; }
  /// The steps with a gradient, of the optimizer that has made the fewest.
  int64_t rounds() const {
    int64_t least = optimizers_.empty() ? 0 : INT64_MAX;
    for (const Optimizer& each : optimizers_) least = std::min(least, each.steps);
    return least;
  }

  /// Called before the gradient is added to the leaf's own.
  void add_gradient(size_t index, const at::Tensor& leaf, const CallRef& backward,
                    AuditNotes& notes) {
    AuditedParameter& parameter = all_[index];
    const at::Tensor old = gradient_of_leaf(leaf);
    if (parameter.spent && (!old.defined() || memory_of(old) != parameter.spent->key()))
      clear(parameter);
    const bool is_same_line =
        parameter.backward && backward && parameter.backward->stack->hash == backward->stack->hash;
    // An optimizer may step less often than another, but on the gradients of the same loss.
    parameter.is_mixed |= parameter.spent && !(parameter.is_foreign && is_same_line);
    // A loss scaler drops a few gradients too, but not in step after step.
    if (std::exchange(parameter.gradient_step, steps_) == steps_ && parameter.is_fresh &&
        !old.defined() && is_same_line &&
        std::exchange(parameter.dropped_at, steps_) == steps_ - 1 && steps_ > 0)
      notes.add({Mistake::BackwardWithoutStep, backward,
                 "these gradients are cleared before a step has used them",
                 "When you accumulate gradients, call zero_grad() only after step()."});
    parameter.is_fresh = true;
    parameter.gradients += parameter.backward != backward ? 1 : 0;
    parameter.backward = backward;
  }

  /// An operator has overwritten that memory.
  void note_cleared(const void* memory) {
    const auto found = by_gradient_.find(memory);
    if (found == by_gradient_.end()) return;
    AuditedParameter& parameter = all_[found->second];
    if (parameter.spent && parameter.spent->key() == memory) clear(parameter);
    parameter.is_fresh = false;
  }

  bool starts_another_step(size_t index, const Call& call) const {
    const AuditedParameter& parameter = all_[index];
    return step_ && parameter.step == steps_ && parameter.updater == call.op &&
           (last_updated_ != index || all_.size() == 1) && !has_line_search_ &&
           parameter.optimizers.size() < 2;
  }

  /// See Note [Steps]. `follows_backward` says whether a backward pass has run since the last step.
  void add_update(size_t index, const CallRef& call, bool follows_backward, AuditNotes& notes) {
    if (!step_) {
      step_ = Step{call};
      if (++steps_ == 1) first_step_ = call;
    }
    AuditedParameter& parameter = all_[index];
    if (std::exchange(parameter.step, steps_) == steps_) return;
    parameter.updater = call->op;
    // With autograd::grad, the program hands the gradients over by itself.
    step_->has_gradient |=
        std::exchange(parameter.is_fresh, false) || (parameter.gradients == 0 && follows_backward);
    for (const size_t optimizer : parameter.optimizers) {
      if (step_->has_gradient && std::exchange(optimizers_[optimizer].last, steps_) != steps_)
        ++optimizers_[optimizer].steps;
    }
    if (parameter.is_mixed)
      notes.add({Mistake::GradientsCarryOver,
                 step_->call,
                 "this step uses gradients from before an earlier step, with the new ones added",
                 "Call zero_grad() before each backward().",
                 {parameter.name}});
    if (parameter.use_in_eval) notes.add(eval_mode_note(parameter.use_in_eval));
    last_updated_ = index;
    set_aside(index, false);
  }

  /// Returns whether a step was open.
  bool end_step(AuditNotes& notes) {
    if (!step_) return false;
    add_open_step(notes);
    step_.reset();
    for (size_t index = 0; index < all_.size(); ++index) {
      if (all_[index].is_fresh && !all_[index].spent) set_aside(index, true);
    }
    return true;
  }

  /// The findings that later steps could still take back.
  void add_verdicts(AuditNotes& notes) const {
    add_open_step(notes);
    for (const AuditedParameter& parameter : all_) {
      if (parameter.step > 0) continue;
      if (parameter.optimizers.empty()) {
        if (parameter.gradients > 0 && steps_ > 0 && !parameter.is_copied)
          notes.add({Mistake::NotInOptimizer,
                     parameter.use,
                     "parameters get gradients, but are in no optimizer",
                     "Make the optimizer after the last register_module, or freeze them with "
                     "requires_grad_(false).",
                     {parameter.name}});
      } else if (!parameter.is_in_model && !parameter.use && steps_ > 0) {
        notes.add({Mistake::NotInModel,
                   first_step_,
                   "the optimizer has tensors that the model neither has nor uses",
                   "Make the optimizer after the last change to the model.",
                   {parameter.name}});
      } else if (parameter.gradients > 1) {
        notes.add({Mistake::BackwardWithoutStep,
                   parameter.backward,
                   "no step follows these backward passes",
                   "Call step() after backward(), and zero_grad() only after that.",
                   {parameter.name}});
      } else if (parameter.gradients == 0 && parameter.cut) {
        notes.add({Mistake::NoGradient,
                   parameter.cut->call,
                   "parameters get no gradient, since their result " + parameter.cut->cause,
                   parameter.cut->advice,
                   {parameter.name}});
      }
    }
  }

  /// Finds the cuts of the optimizers' parameters that have had no gradient.
  void find_cuts(const ForwardGraph& graph) {
    std::vector<bool> starved;
    for (const AuditedParameter& parameter : all_)
      starved.push_back(!parameter.optimizers.empty() && parameter.gradients == 0 &&
                        parameter.step == 0);
    if (std::find(starved.begin(), starved.end(), true) == starved.end()) return;
    for (auto& [index, cut] : graph.cuts_of(starved)) all_[index].cut = std::move(cut);
  }

 private:
  struct Optimizer {
    int64_t steps = 0;
    int64_t last = 0;
  };
  struct Step {
    CallRef call;
    bool has_gradient = false;
  };

  static Contents not_in(Model& model, const Contents& optimizers) {
    Contents others;
    for (const NamedTensor& named : optimizers.tensors) {
      if (named.role != NamedTensor::Role::OptimizerState && named.tensor.defined() &&
          !model.find(named.tensor))
        others.tensors.push_back({named.name, named.tensor});
    }
    return others;
  }

  /// The gradient that it has now must be cleared before the next is added.
  void set_aside(size_t index, bool is_foreign) {
    AuditedParameter& parameter = all_[index];
    const at::Tensor leaf = tensor_behind(tensor_at(index).weak);
    const at::Tensor gradient = leaf.defined() ? gradient_of_leaf(leaf) : at::Tensor();
    if (parameter.spent) by_gradient_.erase(parameter.spent->key());
    clear(parameter);
    parameter.is_foreign = is_foreign;
    if (gradient.defined()) by_gradient_[parameter.spent.emplace(gradient).key()] = index;
  }

  static void clear(AuditedParameter& parameter) {
    parameter.spent.reset();
    parameter.is_mixed = false;
  }

  const Model::Tensor& tensor_at(size_t index) const {
    const size_t count = model_.tensors().size();
    return index < count ? model_.tensors()[index] : others_->tensors()[index - count];
  }

  void add_open_step(AuditNotes& notes) const {
    if (step_ && !step_->has_gradient && !has_line_search_)
      notes.add({Mistake::StepWithoutBackward, step_->call, "this step has no new gradient",
                 "Call zero_grad(), backward() and step() in that order, and each once."});
  }

  Model& model_;
  /// The optimizers' tensors that the model lacks.
  std::shared_ptr<ModelTensors> others_;
  std::vector<AuditedParameter> all_;
  std::vector<Optimizer> optimizers_;
  std::unordered_map<const void*, size_t> by_gradient_;
  /// The step that is going on.
  std::optional<Step> step_;
  int64_t steps_ = 0;
  CallRef first_step_;
  size_t last_updated_ = 0;
  /// It moves the parameters several times on one gradient.
  bool has_line_search_ = false;
};

LOVELY_END_DETAIL
