// What an Audit does around each operator and each backward node.
#pragma once

#include <c10/core/GradMode.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lovely/detail/audit/operators.hpp"
#include "lovely/detail/audit/state.hpp"
#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/calls/operands.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/backward_pass.hpp"
#include "lovely/detail/locks.hpp"

LOVELY_BEGIN_DETAIL

/// One line may serve both training and validation.
inline size_t habit_key(const Call& call) {
  return call.stack->hash * 2 + (call.builds_graph ? 1 : 0);
}

inline bool takes_a_gradient(const RunningCall& running) {
  return std::any_of(running.arguments.begin(), running.arguments.end(),
                     [](const Operand& operand) {
                       // A sparse gradient has no storage by which to know its maker.
                       return !operand.is_written && !operand.is_parameter &&
                              (operand.maker ? operand.maker->phase != Phase::Forward
                                             : operand.tensor.is_sparse());
                     });
}

inline AuditNote evaluation_note(const ForwardCall& call) {
  return {Mistake::EvaluatesInTrainingMode, call.call,
          "a pass that trains nothing runs with " + std::string(call.habit) + " on",
          "Call eval() before it, and train() after it."};
}

inline AuditNote kept_graph_note(const CallRef& call, const CallRef& source) {
  return {
      Mistake::GraphKept,
      call,
      "a graph is kept from one step to the next",
      "Use detach() or item() on what you carry over, such as a sum of losses or a hidden state.",
      {},
      source};
}

/// Judges the first `count` forward calls, and lets them go.
inline void retire_calls(AuditState& state, size_t count) {
  state.graph.for_each_habit(count, [&](const ForwardCall& call, bool is_training) {
    state.known_habits.insert(habit_key(*call.call));
    if (!is_training) state.notes.add(evaluation_note(call));
  });
  state.graph.forget(count);
}

/// A forward or a backward pass ends the step before it.
inline void end_step(AuditState& state) {
  if (!state.parameters.end_step(state.notes)) return;
  state.has_backward_since_step = false;
  state.parameters.find_cuts(state.graph);
  if (const CallRef call = state.results.take_kept()) {
    AuditNote note = kept_graph_note(call, {});
    note.message = "results of earlier steps are kept, each with its graph";
    state.notes.add(std::move(note));
  }
}

/// What came before a backward pass may still lead to the next, as a GAN's fake does. So calls are
/// kept until each optimizer has had its step.
inline void start_round(AuditState& state) {
  retire_calls(state, state.backward ? state.graph.count_before(state.backward->number) : 0);
}

class AuditListener final : public Listener {
 public:
  explicit AuditListener(std::shared_ptr<AuditState> state)
      : Listener(state->model), state_(std::move(state)) {}

  bool is_resting() const override {
    return state_->is_resting && !state_->is_following && state_->mode_checks == 0 &&
           (c10::GradMode::is_enabled() || current_backward_pass() >= 0);
  }

  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    const Call& call = *running.call;
    if (call.phase == Phase::Backward) return nullptr;
    if (state_->is_resting && call.phase == Phase::Forward && model()->place_of(call).is_exact)
      check_mode(running);
    const std::string_view habit = training_habit(running);
    if (state_->is_resting && !state_->is_following && habit.empty()) return nullptr;
    const TracerLock lock(state_.get());
    AuditState& state = *state_;
    if (state.is_resting) {
      if (!habit.empty() && state.known_habits.count(habit_key(call)) == 0 &&
          !state.is_following.exchange(true))
        backwards_left_ = kChances;
      if (!state.is_following) return nullptr;
    } else if (note_writes(running)) {
      return nullptr;
    }
    return call.phase == Phase::Forward ? note_forward(running, habit) : nullptr;
  }

  std::unique_ptr<NodeEvent> node_starts(const RunningNode& running) override {
    if (running.is_engines_event || running.node == nullptr) return nullptr;
    const at::Tensor leaf = leaf_of(*running.node);
    const TracerLock lock(state_.get());
    AuditState& state = *state_;
    const Call* forward = running.call->forward();
    if (std::exchange(state.backward_pass, current_backward_pass()) != current_backward_pass())
      start_backward(forward);
    if (state.is_resting) {
      const auto index =
          state.mode_checks > 0 && leaf.defined() ? state.parameters.find(leaf) : std::nullopt;
      if (index && state.parameters[*index].pending_eval &&
          !state.parameters[*index].is_used_in_eval)
        state.notes.add(eval_mode_note(state.parameters[*index].pending_eval));
      return nullptr;
    }
    state.has_double_backward |= c10::GradMode::is_enabled();
    if (const ForwardCall* known = forward != nullptr ? state.graph.find(forward->number) : nullptr;
        known != nullptr && known->older)
      state.notes.add(kept_graph_note(known->call, known->older));
    if (leaf.defined() && !running.gradients.empty() && running.gradients[0].isTensor() &&
        running.gradients[0].toTensor().defined())
      note_gradient(leaf);
    return nullptr;
  }

 private:
  /// This bounds the memory of a long evaluation.
  static constexpr size_t kMostCalls = 200'000;

  static constexpr int kChances = 4;

  class Event final : public OperatorEvent {
   public:
    Event(AuditState& state, ForwardCall call, std::optional<GraphAge> age)
        : state_(state), call_(std::move(call)), age_(age) {}

    void finish(const RunningCall& running) override {
      bool is_view = !running.results.empty();
      for (const Operand& result : running.results) is_view &= !result.is_new;
      for (const Operand& argument : running.arguments) is_view &= !argument.is_written;
      if (is_view || running.threw) return;
      for (const Operand& result : running.results) {
        call_.gives_grad |= running.call->builds_graph && result.tensor.requires_grad();
        if (age_) state_.ages.update(result.tensor, [&](GraphAge& age) { age = *age_; });
      }
      // The result of a custom function gets its node afterwards.
      call_.gives_grad |= running.call->function || running.call->script;
      const TracerLock lock(&state_);
      for (const Operand& result : running.results) {
        if (call_.gives_grad && !state_.is_resting)
          state_.results.add(result.tensor, running.call, state_.parameters.rounds());
      }
      state_.graph.add(std::move(call_));
      if (state_.graph.size() > kMostCalls) retire_calls(state_, kMostCalls / 2);
    }

   private:
    AuditState& state_;
    ForwardCall call_;
    std::optional<GraphAge> age_;
  };

  /// While it rests: after a validation in eval mode, it looks at the mode of the next step.
  void check_mode(const RunningCall& running) {
    if (state_->mode_checks > 0 && !running.call->builds_graph) return;
    const TracerLock lock(state_.get());
    for (const Operand& argument : running.arguments) {
      const auto index =
          argument.is_parameter ? state_->parameters.find(argument.tensor) : std::nullopt;
      if (!index) continue;
      if (running.call->builds_graph) {
        state_->parameters[*index].pending_eval =
            is_in_eval_mode(*index) ? running.call : CallRef();
      } else if (!state_->parameters[*index].optimizers.empty() && is_in_eval_mode(*index)) {
        state_->mode_checks = 2;
      }
    }
  }

  /// Returns whether it is an update, or else no part of a forward pass. See Note [Steps].
  bool note_writes(const RunningCall& running) {
    AuditState& state = *state_;
    const bool takes_gradient = takes_a_gradient(running);
    bool is_update = false;
    const bool sets_data = is_set_data(*running.call);
    for (const Operand& argument : running.arguments) {
      if (sets_data ? argument.position > 0
                    : !argument.is_written || running.role().changes_only_metadata)
        continue;
      if (!argument.is_read || multiplies_by_zero(running))
        state.parameters.note_cleared(memory_of(argument.tensor));
      if (!argument.is_parameter) continue;
      const std::optional<size_t> index = state.parameters.find(argument.tensor);
      if (!index) {
        state.strays.visit(memory_of(argument.tensor),
                           [](StrayLeaf& stray) { stray.is_written = true; });
        continue;
      }
      AuditedParameter& parameter = state.parameters[*index];
      if (sets_data ? !takes_gradient && !parameter.is_fresh
                    : !takes_gradient || running.call->builds_graph) {
        // A parameter may be copied from a more precise one that the optimizer has.
        parameter.is_copied |= sets_data || is_named(*running.call, {"copy", "_foreach_copy"});
        continue;
      }
      if (state.parameters.starts_another_step(*index, *running.call)) end_step(state);
      state.parameters.add_update(*index, running.call, state.has_backward_since_step, state.notes);
      is_update = true;
    }
    return is_update || sets_data;
  }

  std::unique_ptr<OperatorEvent> note_forward(const RunningCall& running, std::string_view habit) {
    AuditState& state = *state_;
    ForwardCall call{running.call, model()->place_of(*running.call)};
    const bool builds_graph = running.call->builds_graph;
    // An optimizer that calls `set_data` may compute the new value with gradients on.
    if (builds_graph && call.place.is_exact && !state.is_resting &&
        !(running.role().is_simple && takes_a_gradient(running) && !broadcasts(running)))
      resume_training();
    if (builds_graph && call.place.is_exact &&
        std::exchange(pass_, call.place.pass) != call.place.pass)
      ++state.passes_with_graph;
    call.habit = habit;
    for (const Operand& argument : running.arguments) {
      ForwardCall* maker = argument.maker && !argument.is_parameter
                               ? state.graph.find(argument.maker->number)
                               : nullptr;
      // A norm's running statistics lead from each pass to the next, which makes neither a part of
      // the other.
      if (maker == nullptr || model()->find(argument.tensor)) continue;
      if (is_named(*running.call, {"detach"}) && !maker->detacher) maker->detacher = running.call;
      if (argument.is_read)
        call.inputs.push_back({argument.maker->number, argument.tensor.requires_grad()});
    }
    const bool is_seed = is_named(*running.call, {"ones_like"}) && !running.arguments.empty() &&
                         stored_node_of(running.arguments[0].tensor) != nullptr;
    if (is_seed) seed_ = running.arguments[0].maker;
    if (is_seed || builds_graph) state.latest = running.call;
    if (builds_graph) state.latest_with_graph = running.call;
    if (call.inputs.empty() && !builds_graph && !call.place.is_exact && habit.empty())
      return nullptr;
    if (state.is_resting) return std::make_unique<Event>(state, std::move(call), std::nullopt);
    note_leaves(call, running);
    note_loss(call, running);
    const std::optional<GraphAge> age =
        builds_graph ? std::optional(age_of(call, running)) : std::nullopt;
    return std::make_unique<Event>(state, std::move(call), age);
  }

  /// The model builds a graph again, so any step is over.
  void resume_training() {
    AuditState& state = *state_;
    end_step(state);
    const int64_t rounds = state.parameters.rounds();
    if (std::exchange(round_, rounds) != rounds) start_round(state);
    // An optimizer that never steps, or a loop that has no step, must not keep it awake.
    const std::optional<int64_t>& steps = state.options.steps;
    if (steps && (rounds >= *steps || state.parameters.steps() / 20 >= *steps ||
                  state.backward_passes / 200 >= *steps)) {
      state.parameters.find_cuts(state.graph);
      start_round(state);
      state.is_following = state.graph.size() > 0;
      backwards_left_ = kChances;
      state.is_resting = true;
    }
  }

  void note_leaves(ForwardCall& call, const RunningCall& running) {
    AuditState& state = *state_;
    const auto& roles = running.role().parameters;
    const bool is_layer = std::any_of(roles.begin(), roles.end(),
                                      [](const auto& role) { return role.is_layer_input; });
    for (const Operand& argument : running.arguments) {
      if (!argument.is_parameter || !argument.is_read ||
          is_named(*running.call, {"t", "transpose", "view", "expand", "detach"}))
        continue;
      if (const std::optional<size_t> index = state.parameters.find(argument.tensor)) {
        AuditedParameter& parameter = state.parameters[*index];
        call.parameters.push_back(*index);
        if (!running.call->builds_graph) continue;
        if (!parameter.use) parameter.use = running.call;
        parameter.pending_eval = is_in_eval_mode(*index) ? running.call : CallRef();
      } else if (running.call->builds_graph) {
        state.strays.update(argument.tensor, [&](StrayLeaf& stray) {
          if (!stray.use) stray.use = running.call;
          stray.is_weight |=
              is_layer && !roles[argument.position].is_layer_input &&
              call.place.source != InModel::Source::Weights &&
              !(is_named(*running.call, {"matmul"}) && running.arguments[0].is_parameter);
          stray.is_input |=
              is_layer && roles[argument.position].is_layer_input && call.place.starts_pass;
        });
      }
    }
  }

  bool is_in_eval_mode(size_t parameter) const {
    const AuditState& state = *state_;
    if (parameter >= state.model_of.size() || state.model_of[parameter] == state.modes.size())
      return false;
    const Modes& modes = state.modes[state.model_of[parameter]];
    return std::none_of(modes.begin(), modes.end(),
                        [](const auto& is_training) { return is_training(); });
  }

  void note_loss(ForwardCall& call, const RunningCall& running) const {
    AuditState& state = *state_;
    const Operand* first = running.arguments.empty() ? nullptr : running.arguments.data();
    const ForwardCall* maker =
        first != nullptr && first->maker ? state.graph.find(first->maker->number) : nullptr;
    const CallRef source = maker == nullptr ? CallRef()
                           : maker->source  ? maker->source
                                            : maker->call;
    if (source && (!call.habit.empty() || keeps_kind(running, *source)))
      call.source = call.place.is_exact ? CallRef() : source;
    const bool is_from_layer = source && model()->place_of(*source).is_exact;
    if (first != nullptr && (is_loss(*running.call) || is_named(*running.call, {"log_softmax"})))
      call.fault = wrong_loss_input(running.call, source, is_from_layer);
    if (const std::string shapes = call.fault ? "" : crossed_shapes(running);
        !shapes.empty() &&
        (call.place.source == InModel::Source::Activation || running.call->builds_graph))
      call.fault = {Mistake::LossBroadcasts, running.call,
                    std::string(plain_name(*running.call)) + " broadcasts " + shapes +
                        " against each other in a loss",
                    "Give both the same shape, as with squeeze(-1) or view_as()."};
    if (call.fault && is_loss(*running.call)) state.notes.add(*call.fault);
  }

  /// A graph from the last round is wrong if a backward pass goes there. Otherwise it must be
  /// older, since a loss may still be read after its step.
  GraphAge age_of(ForwardCall& call, const RunningCall& running) const {
    AuditState& state = *state_;
    const int64_t now = state.parameters.rounds();
    GraphAge age{now, now};
    for (const Operand& argument : running.arguments) {
      if (argument.is_parameter || !argument.maker || !argument.tensor.requires_grad()) continue;
      const GraphAge taken = state.ages.find(memory_of(argument.tensor)).value_or(age);
      if (taken.own < now) call.older = argument.maker;
      if (taken.own < now && taken.oldest < now - 1)
        state.notes.add(kept_graph_note(running.call, argument.maker));
      age.oldest = std::min(age.oldest, taken.oldest);
    }
    return age;
  }

  /// `root` made the first node; null if that is not known.
  void start_backward(const Call* root) {
    AuditState& state = *state_;
    AuditNotes unused;
    if (root != nullptr)
      state.graph.start_backward(root->number, state.is_resting ? unused : state.notes);
    if (const CallRef seed = std::exchange(seed_, {}))
      state.graph.start_backward(seed->number, state.is_resting ? unused : state.notes);
    if (state.is_resting) {
      if (state.mode_checks > 0) --state.mode_checks;
      if (!state.is_following) return;
      if (backwards_left_ == kChances) followed_until_ = state.graph.size();
      if (--backwards_left_ == 0) stop_following();
      return;
    }
    state.passes_at_backward = state.passes_with_graph;
    end_step(state);
    state.backward = state.latest;
    ++state.backward_passes;
    state.has_backward_since_step = true;
  }

  /// What ran before the first of the last few backward passes has had its chance to lead to one.
  void stop_following() {
    AuditState& state = *state_;
    retire_calls(state, std::min(followed_until_, state.graph.size()));
    bool has_more = false;
    state.graph.for_each_habit(state.graph.size(), [&](const ForwardCall& call, bool is_training) {
      has_more |= !is_training && state.known_habits.count(habit_key(*call.call)) == 0;
    });
    backwards_left_ = kChances;
    state.is_following = has_more;
    if (!has_more) state.graph.forget(state.graph.size());
  }

  void note_gradient(const at::Tensor& leaf) {
    AuditState& state = *state_;
    if (const std::optional<size_t> index = state.parameters.find(leaf)) {
      AuditedParameter& parameter = state.parameters[*index];
      parameter.use_in_eval = parameter.pending_eval;
      parameter.is_used_in_eval |= parameter.use_in_eval.defined();
      return state.parameters.add_gradient(*index, leaf, state.backward, state.notes);
    }
    const int64_t steps = state.parameters.steps();
    const StrayLeaf stray = state.strays.update(leaf, [&](StrayLeaf& known) {
      known.first_step = known.first_step.value_or(steps);
      return known;
    });
    // An input that asks for its gradient is new in each step, is itself improved, or goes into a
    // gradient of a gradient.
    if (stray.use && !stray.is_written && !(stray.is_input && state.has_double_backward) &&
        (stray.is_weight || stray.first_step != steps))
      state.notes.add({Mistake::Unregistered,
                       stray.use,
                       "a tensor gets a gradient, but is not in the model",
                       "Register it with register_module or register_parameter, or freeze it with "
                       "requires_grad_(false).",
                       {"tensor" + shape_text(own_shape(leaf))}});
  }

  std::shared_ptr<AuditState> state_;
  // These need a TracerLock.
  int64_t round_ = 0;
  uint32_t pass_ = 0;
  /// While it follows a dropout, the backward passes until that is judged.
  int backwards_left_ = 0;
  size_t followed_until_ = 0;
  /// The maker of the tensor from which a backward pass is about to start.
  CallRef seed_;
};

LOVELY_END_DETAIL
