// What a MemoryTracer does around each operator and each backward node.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <typeindex>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/calls/operands.hpp"
#include "lovely/detail/classify/custom_nodes.hpp"
#include "lovely/detail/classify/graph_memory.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/backward_pass.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/memory/booking.hpp"
#include "lovely/detail/memory/statement.hpp"

LOVELY_BEGIN_DETAIL

class MemoryListener final : public Listener {
 public:
  explicit MemoryListener(std::shared_ptr<MemoryState> state)
      : Listener(state->model), state_(std::move(state)) {}

  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    bool is_sampled = false;
    if (!running.arguments.empty()) {
      const TracerLock lock(state_.get());
      is_sampled = state_->step_end != StepEnd::Mark && starts_step(running) && state_->end_step();
      Booking(*state_, running.call).take_arguments(running);
    }
    if (is_sampled && state_->keeps_last_step) {
      auto statement = std::make_shared<const Statement>(statement_of(*state_));
      const TracerLock lock(state_.get());
      state_->last_step.swap(statement);
    }
    return std::make_unique<Event>(*this, running.call);
  }

  std::unique_ptr<NodeEvent> node_starts(const RunningNode& running) override {
    if (running.is_engines_event || running.node == nullptr || is_leaf_node(*running.node))
      return nullptr;
    const TracerLock lock(state_.get());
    state_->end_steps_by(StepEnd::FirstLayerAfterBackward);
    has_run_backward_ = true;
    --state_->waiting_nodes;
    return std::make_unique<NodeRun>(*state_, running.node);
  }

 private:
  class NodeRun final : public NodeEvent {
   public:
    NodeRun(MemoryState& state, const AutogradNode* node) : state_(state), node_(node) {}

    void finish(bool threw) override {
      const TracerLock lock(&state_);
      state_.savers.note_run(node_, threw || keeps_graph_after_backward());
    }

   private:
    MemoryState& state_;
    const AutogradNode* node_;
  };

  class Event final : public OperatorEvent {
   public:
    Event(MemoryListener& listener, CallRef call) : listener_(listener), call_(std::move(call)) {}

    bool watches_inner_operators() const override { return true; }

    void inner_operator_finished(c10::ArrayRef<c10::IValue> results) override {
      MemoryState& state = *listener_.state_;
      const TracerLock lock(&state);
      Booking booking(state, call_);
      for_each_operand(results, [&](const Operand& result) {
        for_each_holder(result.tensor, [&](const at::Tensor& t) { booking.take_result(t); });
      });
      state.ledger.settle();
    }

    void finish(const RunningCall& running) override {
      if (running.threw) return;
      MemoryState& state = *listener_.state_;
      const std::vector<NodeHolders> saved = listener_.saved_by(running, first_node_);
      const TracerLock lock(&state);
      Booking(state, call_).take_results(running);
      const bool is_first_layer = std::all_of(
          running.arguments.begin(), running.arguments.end(),
          [](const Operand& each) { return each.is_parameter || !each.tensor.requires_grad(); });
      for (const NodeHolders& each : saved)
        state.savers.add(*each.first, each.second,
                         is_first_layer && &each == saved.data() ? call_ : CallRef(), state.clock);
      state.waiting_nodes +=
          static_cast<int64_t>(next_node_number().sequence - first_node_.sequence);
      state.ledger.settle();
    }

   private:
    MemoryListener& listener_;
    CallRef call_;
    NodeNumber first_node_ = next_node_number();
  };

  using NodeHolders = std::pair<const AutogradNode*, c10::SmallVector<at::Tensor, 3>>;

  /// What the call's own nodes have saved, and those of the custom functions whose results it
  /// takes.
  std::vector<NodeHolders> saved_by(const RunningCall& running, NodeNumber first) {
    std::vector<NodeHolders> all;
    if (!running.call->builds_graph || are_saved_tensors_packed()) return all;
    std::unordered_set<const AutogradNode*> seen;
    const auto take = [&](const AutogradNode& node) {
      const bool is_own = node.thread_id() == first.thread && node.sequence_nr() >= first.sequence;
      if ((!is_own && !is_custom(node)) || silent_.get().count(typeid(node)) > 0) return is_own;
      const SavedTensors saved = saved_tensors_of(node);
      if (saved.state == SavedTensors::State::Unknown && !is_own)
        silent_.get().insert(typeid(node));
      NodeHolders own{&node, {}};
      for (const at::Tensor& tensor : saved.tensors)
        for_each_holder(tensor, [&](const at::Tensor& t) { own.second.push_back(t); });
      if (!own.second.empty()) all.push_back(std::move(own));
      return is_own;
    };
    for (const Operand& result : running.results) {
      const at::Tensor base = result.is_new ? at::Tensor() : base_of_view(result.tensor);
      walk_graph(stored_node_of(result.tensor), seen, take);
      if (base.defined()) walk_graph(stored_node_of(base), seen, take);
    }
    return all;
  }

  /// The first layer is the first call that has computed something from a parameter.
  bool starts_step(const RunningCall& running) {
    const auto parameter =
        std::find_if(running.arguments.begin(), running.arguments.end(), [&](const Operand& each) {
          return each.is_read &&
                 (each.is_parameter || (model() != nullptr && model()->find(each.tensor)));
        });
    if (running.call->phase != Phase::Forward || running.role().is_simple ||
        running.arguments.size() < 2 || parameter == running.arguments.end())
      return false;
    if (!first_layer_ || first_layer_->first.is_freed()) {
      first_layer_.emplace(WeakMemory(parameter->tensor), running.call->op);
      return false;
    }
    if (first_layer_->first.key() != memory_of(parameter->tensor) ||
        first_layer_->second != running.call->op)
      return false;
    const bool follows_backward = std::exchange(has_run_backward_, false);
    if (follows_backward) {
      most_turns_ = std::max(most_turns_, std::exchange(turns_with_graph_, 0));
      turns_ = 0;
    }
    turns_with_graph_ += c10::GradMode::is_enabled() ? 1 : 0;
    // Far more turns than any step of training has had are those of an evaluation.
    return ++turns_ > 2 * most_turns_ + 4 || follows_backward ||
           state_->step_end == StepEnd::FirstLayer;
  }

  std::shared_ptr<MemoryState> state_;
  /// The classes of custom nodes that throw when they are asked, which is slow.
  PerThread<std::unordered_set<std::type_index>> silent_;
  // These need a TracerLock.
  std::optional<std::pair<WeakMemory, const Operator*>> first_layer_;
  bool has_run_backward_ = false;
  /// The runs of the first layer since the last backward pass.
  int64_t turns_ = 0;
  int64_t turns_with_graph_ = 0;
  int64_t most_turns_ = 0;
};

LOVELY_END_DETAIL
