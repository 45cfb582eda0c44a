// What a LayerTracer does around each operator and each backward node.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/classify/custom_nodes.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/layers/reading.hpp"
#include "lovely/detail/layers/state.hpp"
#include "lovely/detail/libtorch/backward_pass.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/storage/access.hpp"

LOVELY_BEGIN_DETAIL

inline DraftFailure failure_of(const CallRef& call) {
  DraftFailure draft{{}, call};
  draft.failure.op = custom_function_name(call->op->name);
  if (call->node() != nullptr)
    draft.failure.backward_node = custom_function_name(call->node()->op->name);
  if (call->forward() != nullptr) draft.failure.forward_op = call->forward()->op->name;
  return draft;
}

class LayerOperatorEvent final : public OperatorEvent {
 public:
  LayerOperatorEvent(LayerState& state, const RunningCall& running) : state_(state) {
    for (const Operand& argument : running.arguments) {
      if (argument.maker && may_hide_gradient(*argument.maker)) note_node_of(argument);
    }
  }

  bool wants_time() const override { return true; }

  void finish(const RunningCall& running) override {
    const Call& call = *running.call;
    const InModel place = state_.model->place_of(call);
    // A thread that has never run the model, such as a DataLoader's worker, is not followed.
    const bool is_followed = place.pass > 0 || call.thread == state_.home_thread;
    if (running.threw)
      return is_followed || call.phase == Phase::Backward ? note_failure(running) : void();
    const bool writes = note_writes(running);
    if (!is_followed || call.phase != Phase::Forward || running.role().allocates ||
        running.is_still_writing || running.results.empty())
      return;

    auto noted = std::make_shared<LayerCall>();
    noted->call = running.call;
    noted->place = place;
    noted->seconds = running.seconds;
    const auto is_new = [](const Operand& result) { return result.is_new; };
    noted->is_view =
        !writes && std::none_of(running.results.begin(), running.results.end(), is_new);
    // A view has the values of its base, which has a row.
    if (noted->is_view && !state_.options.every_operator && !place.starts_pass) return;
    add_arguments(*noted, running);
    add_outputs(*noted, running);
    const TracerLock lock(&state_);
    if (place.starts_pass) state_.failure.reset();
    state_.passes.add(std::move(noted));
  }

 private:
  static constexpr size_t kMostOutputs = 8;
  static constexpr size_t kMostInputs = 16;

  /// The result of a custom function gets its node only after its last operator.
  void note_node_of(const Operand& argument) {
    const auto* node = stored_node_of(argument.tensor);
    if (node == nullptr) return;
    const TracerLock lock(&state_);
    LayerCall* maker = state_.passes.find(argument.maker.get());
    if (maker == nullptr) return;
    for (LayerOutput& output : maker->outputs) {
      if (output.node || output.memory != memory_of(argument.tensor)) continue;
      output.node = {node->thread_id(), node->sequence_nr()};
      output.slot = static_cast<size_t>(argument.tensor.output_nr());
      state_.passes.add_to_node(*output.node, *maker);
    }
  }

  /// Returns whether there were any.
  bool note_writes(const RunningCall& running) {
    constexpr size_t kMostWrites = 8;
    bool writes = false;
    for (const Operand& argument : running.arguments) {
      // A norm writes its running statistics without telling autograd, which then does not object.
      if (!argument.is_written || running.call->op->name == "aten::requires_grad_" ||
          running.role().parameters[argument.position].name.rfind("running_", 0) == 0)
        continue;
      writes |= !running.role().changes_only_metadata;
      state_.writes.update(argument.tensor, [&](std::vector<CallRef>& calls) {
        if (calls.size() == kMostWrites) calls.erase(calls.begin());
        calls.push_back(running.call);
      });
    }
    return writes;
  }

  static bool may_save(const RunningCall& running) {
    return running.call->builds_graph || running.call->function;
  }

  void add_arguments(LayerCall& noted, const RunningCall& running) const {
    for (const Operand& argument : running.arguments) {
      if (argument.maker) noted.makers.push_back(argument.maker->number);
      const auto index = noted.place.is_exact ? state_.model->find(argument.tensor) : std::nullopt;
      if (index && !state_.model->tensors()[*index].is_buffer) noted.parameters.push_back(*index);
      if (may_save(running) && !argument.is_written)
        noted.tensors.emplace_back(running.name_of_argument(argument), argument.tensor);
    }
  }

  void add_outputs(LayerCall& noted, const RunningCall& running) const {
    const auto unit_dim = [&] {
      const TracerLock lock(&state_);
      return state_.unit_dim;
    }();
    for (const Operand& result : running.results) {
      const at::Tensor& t = result.tensor;
      if (may_save(running)) noted.tensors.emplace_back(running.name_of_result(result), t);
      if (noted.outputs.size() == kMostOutputs) continue;
      LayerOutput& output = noted.outputs.emplace_back(LayerOutput{
          noted.outputs.size(), memory_of(t),
          read_for_a_layer(t, state_.printing, {state_.is_watched, state_.is_watched, unit_dim})});
      // A later write in place replaces the node of a view, but keeps that of its base.
      const at::Tensor base = result.is_new ? base_of_view(t) : at::Tensor();
      const at::Tensor& receiver = base.defined() && base.sym_numel() == t.sym_numel() ? base : t;
      if (const auto* node = running.call->builds_graph ? stored_node_of(receiver) : nullptr) {
        output.node = {node->thread_id(), node->sequence_nr()};
        output.slot = static_cast<size_t>(receiver.output_nr());
      }
    }
  }

  void note_failure(const RunningCall& running) {
    DraftFailure draft = failure_of(running.call);
    for (const Operand& argument : running.arguments) {
      if (draft.failure.inputs.size() == kMostInputs) break;
      const auto index = state_.model->find(argument.tensor);
      draft.failure.inputs.push_back(
          {running.name_of_argument(argument),
           summary_in_operator(argument.tensor, state_.printing, state_.printing.show_histogram),
           index ? state_.model->tensors()[*index].name : ""});
    }
    const TracerLock lock(&state_);
    state_.failure = std::move(draft);
  }

  LayerState& state_;
};

class LayerNodeEvent final : public NodeEvent {
 public:
  LayerNodeEvent(LayerState& state, const RunningNode& running)
      : state_(state), call_(running.call) {
    if (running.node == nullptr) return;
    node_ = {running.node->thread_id(), running.node->sequence_nr()};
    for (size_t slot = 0; slot < running.gradients.size(); ++slot) {
      const c10::IValue& gradient = running.gradients[slot];
      if (!gradient.isTensor() || !gradient.toTensor().defined() ||
          !with_output(slot, [](LayerOutput&) {}))
        continue;
      LayerReading reading =
          read_for_a_layer(gradient.toTensor(), state.printing, {state.is_watched});
      with_output(slot, [&](LayerOutput& output) {
        if (reading.summary.numel == output.value.summary.numel &&
            reading.summary.numel > kMostListed)
          reading.summary.shape = output.value.summary.shape;
        output.grad = std::move(reading);
      });
    }
  }

  void finish(bool threw) override {
    const TracerLock lock(&state_);
    std::vector<LayerCall*> forward = state_.passes.before_node(node_, call_->forward());
    if (!threw) {
      for (LayerCall* call : forward) {
        if (!call->used_up_in && !keeps_graph_after_backward())
          call->used_up_in = current_backward_pass();
      }
      return;
    }
    // An operator or a node inside this one knows better.
    if (state_.failure && state_.failure->call->number > call_->number) return;
    DraftFailure& draft = state_.failure.emplace(failure_of(call_));
    draft.failure.has_run_before = !forward.empty() && forward[0]->used_up_in &&
                                   forward[0]->used_up_in != current_backward_pass();
    if (draft.failure.has_run_before) return;
    if (auto inside = state_.passes.inside_function(node_); !inside.empty())
      forward = std::move(inside);
    std::vector<const void*> seen;
    for (const LayerCall* call : forward)
      add_changes(draft, *call, forward.back()->call->number, seen);
  }

 private:
  /// Calls `use` on the output whose gradient that is. Returns whether there is one.
  template <class Use>
  bool with_output(size_t slot, Use use) {
    const TracerLock lock(&state_);
    for (LayerCall* forward : state_.passes.before_node(node_, call_->forward())) {
      state_.passes.note_backward(*forward);
      for (LayerOutput& output : forward->outputs) {
        if (!(output.node == node_) || output.slot != slot) continue;
        use(output);
        return true;
      }
    }
    return false;
  }

  /// Autograd does not tell which tensors a node has saved. But those are still alive.
  /// `saved_at` is the number of the last call before it saved them.
  void add_changes(DraftFailure& draft, const LayerCall& forward, uint64_t saved_at,
                   std::vector<const void*>& seen) {
    for (const auto& tensor : forward.tensors) {
      const WeakMemory& memory = tensor.second;
      if (memory.is_freed() || std::count(seen.begin(), seen.end(), memory.key()) > 0) continue;
      seen.push_back(memory.key());
      state_.writes.visit(memory.key(), [&](const std::vector<CallRef>& calls) {
        const auto first = std::find_if(calls.begin(), calls.end(), [&](const CallRef& call) {
          return call->number > saved_at;
        });
        if (first == calls.end()) return;
        const std::string name =
            forward.call->function ? forward.call->op->name + "'s " + tensor.first : tensor.first;
        draft.failure.changes.push_back({name, (*first)->op->name, {}});
        draft.writers.push_back(*first);
      });
    }
  }

  LayerState& state_;
  CallRef call_;
  NodeNumber node_{0, UINT64_MAX};
};

class LayerListener final : public Listener {
 public:
  explicit LayerListener(std::shared_ptr<LayerState> state)
      : Listener(state->model), state_(std::move(state)) {}

  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    return std::make_unique<LayerOperatorEvent>(*state_, running);
  }

  std::unique_ptr<NodeEvent> node_starts(const RunningNode& running) override {
    return running.is_engines_event ? nullptr : std::make_unique<LayerNodeEvent>(*state_, running);
  }

 private:
  std::shared_ptr<LayerState> state_;
};

LOVELY_END_DETAIL
