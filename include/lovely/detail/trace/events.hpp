// What the NaN tracer does around each operator and each backward node.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/trace/call.hpp"
#include "lovely/detail/trace/custom_functions.hpp"
#include "lovely/detail/trace/findings.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/raw_writes.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

class NanOperatorEvent final : public OperatorEvent {
 public:
  NanOperatorEvent(TraceState& state, const RunningCall& running)
      : state_(state), frame_(state.thread().frame), raw_writes_(state, running) {
    const OperatorRole& role = running.role();
    const bool is_named = is_exempt(state, running.call->op->name);
    is_excused_ = is_named || (frame_ != nullptr && frame_->is_exempt) || role.is_collective;
    // See Note [Custom functions].
    if (frame_ == nullptr && c10::GradMode::is_enabled()) settle_waiting(state_);
    for (const Operand& argument : running.arguments) {
      if (frame_ != nullptr || is_named || !argument.is_read) continue;
      if (const auto finding = custom_forward_finding(state_, argument.tensor))
        publish(state_, *finding);
    }
    if (role.is_collective) state.saw_collective = true;
    if (!is_excused_ && !role.allocates) judge_.emplace(state, running);
  }

  bool watches_inner_operators() const override { return judge_ && judge_->may_save_tensors(); }
  void inner_operator_finished(c10::ArrayRef<c10::IValue> results) override {
    judge_->note_intermediates(results);
  }

  void finish(const RunningCall& running) override {
    if (running.threw || is_excused_) return raw_writes_.pass_over();
    if (running.role().allocates) return raw_writes_.allocated();
    judge_->finish(running, frame_);
    const TracedTensors& outputs = judge_->outputs();
    raw_writes_.computed(outputs);
    const auto is_bad = [](const TracedTensor& output) { return has_nan(*output.summary); };
    if (!running.call->builds_graph || std::none_of(outputs.begin(), outputs.end(), is_bad)) return;
    constexpr size_t kMostRemembered = 4096;
    const TracerLock lock(&state_);
    state_.passed_nan_on.push_back(running.call->number);
    if (state_.passed_nan_on.size() > kMostRemembered) state_.passed_nan_on.pop_front();
  }

 private:
  TraceState& state_;
  BackwardFrame* frame_;
  RawWriteJudge raw_writes_;
  bool is_excused_ = false;
  std::optional<CallJudge> judge_;
};

class NanNodeEvent final : public NodeEvent {
 public:
  NanNodeEvent(TraceState& state, const RunningNode& running)
      : state_(state), outer_(std::exchange(state.thread().frame, &frame_)) {
    // A hook has run before the node, which must not take the blame for its NaN.
    if (outer_ != nullptr && outer_->node == running.call) settle_suspect(*outer_);
    frame_.node = running.call;
    frame_.is_exempt =
        was_exempt(state, running.call->forward()) || is_exempt(state, running.call->op->name);
    frame_.is_custom =
        running.is_engines_event && running.node != nullptr && is_custom(*running.node);
    for (size_t i = 0; frame_.is_custom && i < running.node->num_outputs(); ++i)
      frame_.is_wanted.push_back(running.node->task_should_compute_output(i));
  }
  ~NanNodeEvent() override { state_.thread().frame = outer_; }
  NanNodeEvent(const NanNodeEvent&) = delete;
  NanNodeEvent& operator=(const NanNodeEvent&) = delete;

  bool watches_results() const override { return frame_.is_custom; }
  void node_returned(const std::vector<at::Tensor>& results,
                     const std::vector<at::Tensor>& gradients) override {
    if (!state_.done) judge_custom_backward(state_, frame_, results, gradients);
  }

  /// See Note [Suspects].
  void finish(bool /*threw*/) override {
    if (!frame_.suspect) return;
    // A NaN that came from nowhere inside a custom function may be its own. The event around this
    // one sees what it returns.
    if (outer_ != nullptr && outer_->is_custom && outer_->node == frame_.node &&
        was_given_its_nan(*frame_.suspect)) {
      outer_->suspect = std::move(frame_.suspect);
      outer_->bad_tensors = std::move(frame_.bad_tensors);
      return;
    }
    settle_suspect(frame_);
  }

 private:
  void settle_suspect(BackwardFrame& frame) {
    if (!frame.suspect) return;
    std::vector<at::Tensor>& held = frame.bad_tensors;
    std::sort(held.begin(), held.end(),
              [](const at::Tensor& a, const at::Tensor& b) { return &impl_of(a) < &impl_of(b); });
    held.erase(std::unique(held.begin(), held.end(),
                           [](const auto& a, const auto& b) { return a.is_same(b); }),
               held.end());
    for (const at::Tensor& t : held) {
      if (!is_held_elsewhere(t)) continue;
      const Summary now = summary_in_operator(t, state_.printing, false);
      if (frame.suspect->is_inf ? has_nan_or_inf(now) : has_nan(now))
        return publish(state_, *frame.suspect);
    }
  }

  /// Whether anything but this one handle still reaches the tensor's memory.
  static bool is_held_elsewhere(const at::Tensor& t) {
    c10::StorageImpl* storage = storage_of(t);
    return t.use_count() > 1 ||
           (storage != nullptr && c10::raw::intrusive_ptr::use_count(storage) > 1);
  }

  TraceState& state_;
  BackwardFrame frame_;
  BackwardFrame* outer_;
};

class NanListener final : public Listener {
 public:
  explicit NanListener(std::shared_ptr<TraceState> state)
      : Listener(state->model), state_(std::move(state)) {}

  bool is_resting() const override { return state_->done; }

  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    return std::make_unique<NanOperatorEvent>(*state_, running);
  }

  std::unique_ptr<NodeEvent> node_starts(const RunningNode& running) override {
    return std::make_unique<NanNodeEvent>(*state_, running);
  }

 private:
  std::shared_ptr<TraceState> state_;
};

LOVELY_END_DETAIL
