// What the NaN tracer does around each operator and each backward node.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/hook/hook.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/trace/call.hpp"
#include "lovely/detail/trace/custom_functions.hpp"
#include "lovely/detail/trace/findings.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/raw_writes.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

class OperatorEvent final : public HookEvent {
 public:
  OperatorEvent(TraceState& state, const OperatorCall& call)
      : state_(state),
        role_(call.role),
        origin_{call.name, is_exempt(state, call.name)},
        raw_writes_(state, call) {
    const BackwardFrame* frame = trace_thread().frame;
    is_excused_ =
        origin_.exempt || (frame != nullptr && frame->origin.exempt) || role_.is_collective;
    if (frame == nullptr) look_for_custom_functions();
    if (role_.is_collective) state.saw_collective = true;
    if (!is_excused_ && !role_.allocates) judge_.emplace(state, call);
  }

  bool watches_inner_operators() const override { return judge_ && judge_->may_save_tensors(); }
  void inner_operator_finished(c10::ArrayRef<c10::IValue> results) override {
    judge_->note_intermediates(results);
  }

  void finish(c10::ArrayRef<c10::IValue> results, bool threw) override {
    trace_thread().sequence = next_node_number().sequence;
    if (threw || is_excused_) {
      raw_writes_.pass_over();
    } else if (role_.allocates) {
      raw_writes_.allocated(origin_.op, results);
    } else {
      judge_->finish(results, trace_thread().frame);
      const Operands& outputs = judge_->outputs();
      raw_writes_.computed(origin_.op, outputs, results);
      origin_.passed_nan_on =
          std::any_of(outputs.begin(), outputs.end(),
                      [](const Operand& output) { return has_nan(*output.summary); });
    }
    record_origins();
  }

 private:
  /// See Note [Custom functions].
  void look_for_custom_functions() {
    TraceThread& thread = trace_thread();
    if (first_node_.sequence != thread.sequence) {
      thread.function_sequence = first_node_.sequence;
      if (thread.exempt_scopes > 0) {
        const ProcessLock lock;
        state_.origins[first_node_.thread][first_node_.sequence - 1] = {"", true};
      }
    }
    if (c10::GradMode::is_enabled()) settle_waiting(state_);
    if (origin_.exempt) return;
    for (const Operand& argument : raw_writes_.inputs()) {
      if (const auto finding = custom_forward_finding(state_, argument.tensor))
        publish(state_, *finding);
    }
  }

  /// The nodes that this call made have the sequence numbers that it used up.
  void record_origins() {
    constexpr size_t kMostRemembered = 1 << 17;
    const uint64_t next = next_node_number().sequence;
    if (next == first_node_.sequence) return;
    const ProcessLock lock;
    auto& origins = state_.origins[first_node_.thread];
    for (uint64_t number = first_node_.sequence; number < next; ++number) origins[number] = origin_;
    while (origins.size() > kMostRemembered) origins.erase(origins.begin());
  }

  TraceState& state_;
  const OperatorRole& role_;
  NodeOrigin origin_;
  RawWriteJudge raw_writes_;
  bool is_excused_ = false;
  NodeNumber first_node_ = next_node_number();
  std::optional<CallJudge> judge_;
};

class BackwardEvent final : public HookEvent {
 public:
  BackwardEvent(TraceState& state, const BackwardCall& call)
      : state_(state), outer_(trace_thread()) {
    frame_.node = call.name;
    if (call.number) {
      const ProcessLock lock;
      const auto& origins = state_.origins[call.number->thread];
      const auto found = origins.find(call.number->sequence);
      if (found != origins.end()) frame_.origin = found->second;
    }
    frame_.origin.exempt |= is_exempt(state, frame_.node);
    trace_thread().frame = &frame_;
  }

  bool watches_gradients(const AutogradNode& node) override {
    frame_.is_custom = is_custom(node);
    for (size_t i = 0; frame_.is_custom && i < node.num_outputs(); ++i)
      frame_.is_wanted.push_back(node.task_should_compute_output(i));
    return frame_.is_custom;
  }
  void node_returned(const std::vector<at::Tensor>& results,
                     const std::vector<at::Tensor>& gradients) override {
    if (!state_.done) judge_custom_backward(state_, frame_, results, gradients);
  }

  /// See Note [Suspects].
  void finish(c10::ArrayRef<c10::IValue> /*results*/, bool /*threw*/) override {
    trace_thread() = outer_;
    if (!frame_.suspect) return;
    // A NaN that came from nowhere inside a custom function may be its own. The event around this
    // one sees what it returns.
    if (outer_.frame != nullptr && outer_.frame->is_custom && outer_.frame->node == frame_.node &&
        was_given_its_nan(*frame_.suspect)) {
      outer_.frame->suspect = std::move(frame_.suspect);
      outer_.frame->bad_tensors = std::move(frame_.bad_tensors);
      return;
    }
    std::vector<at::Tensor>& held = frame_.bad_tensors;
    std::sort(held.begin(), held.end(),
              [](const at::Tensor& a, const at::Tensor& b) { return &impl_of(a) < &impl_of(b); });
    held.erase(std::unique(held.begin(), held.end(),
                           [](const auto& a, const auto& b) { return a.is_same(b); }),
               held.end());
    for (const at::Tensor& t : held) {
      if (!is_held_elsewhere(t)) continue;
      const Summary now = summary_in_operator(t, state_.printing, false);
      if (frame_.suspect->is_inf ? has_nan_or_inf(now) : has_nan(now)) {
        return publish(state_, *frame_.suspect);
      }
    }
  }

 private:
  /// Whether anything but this one handle still reaches the tensor's memory.
  static bool is_held_elsewhere(const at::Tensor& t) {
    c10::StorageImpl* storage = storage_of(t);
    return t.use_count() > 1 ||
           (storage != nullptr && c10::raw::intrusive_ptr::use_count(storage) > 1);
  }

  TraceState& state_;
  TraceThread outer_;
  BackwardFrame frame_;
};

class NanListener final : public Listener {
 public:
  explicit NanListener(std::shared_ptr<TraceState> state) : state_(std::move(state)) {}

  bool is_resting() const override { return state_->done; }

  std::unique_ptr<HookEvent> operator_starts(const OperatorCall& call) override {
    return std::make_unique<OperatorEvent>(*state_, call);
  }

  std::unique_ptr<HookEvent> backward_node_starts(const BackwardCall& call) override {
    return std::make_unique<BackwardEvent>(*state_, call);
  }

 private:
  std::shared_ptr<TraceState> state_;
};

LOVELY_END_DETAIL
