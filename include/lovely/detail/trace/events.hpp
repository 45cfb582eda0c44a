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
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/trace/call.hpp"
#include "lovely/detail/trace/findings.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/own_code.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

class OperatorEvent final : public HookEvent {
 public:
  OperatorEvent(TraceState& state, const OperatorCall& call)
      : state_(state), role_(call.role), origin_{call.name, is_exempt(state, call.name)} {
    const BackwardFrame* frame = trace_thread().frame;
    const bool is_excused = origin_.exempt || (frame != nullptr && frame->origin.exempt);
    for (const c10::IValue& argument : call.arguments) add_operands(arguments_, {}, argument);
    if (frame == nullptr) look_for_custom_functions();
    if (role_.is_collective) state.saw_collective = true;
    notes_allocation_ = role_.allocates && !is_excused && frame == nullptr;
    if (!is_excused && !role_.is_collective && !role_.allocates) judge_.emplace(state, call);
  }

  bool watches_inner_operators() const override { return judge_ && judge_->may_save_tensors(); }
  void inner_operator_finished(c10::ArrayRef<c10::IValue> results) override {
    judge_->note_intermediates(results);
  }

  void finish(c10::ArrayRef<c10::IValue> results, bool threw) override {
    record_origins();
    trace_thread().sequence = next_node_number().sequence;
    if (threw) return;
    if (judge_) judge_->finish(results, trace_thread().frame);
    note_what_is_taken(results);
  }

 private:
  /// See Note [The program's own code].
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
    for (const Operand& argument : arguments_) {
      if (const auto finding = custom_forward_finding(state_, argument.tensor))
        publish(state_, *finding);
    }
  }

  /// A view, or a look at one value, leaves its argument as open to the program's writes as it was.
  void note_what_is_taken(c10::ArrayRef<c10::IValue> results) {
    Operands returned;
    for (const c10::IValue& result : results) add_operands(returned, {}, result);
    const auto is_view = [&](const Operand& result) {
      return !arguments_.empty() && memory_of(result.tensor) == memory_of(arguments_[0].tensor);
    };
    const auto is_written = [](const OperatorRole::Parameter& each) { return each.is_written; };
    const bool writes = std::any_of(role_.parameters.begin(), role_.parameters.end(), is_written);
    if (writes || role_.is_collective ||
        (!role_.allocates && !std::all_of(returned.begin(), returned.end(), is_view))) {
      const ProcessLock lock;
      for (const Operand& argument : arguments_) state_.untaken.erase(memory_of(argument.tensor));
    }
    if (trace_thread().frame != nullptr) return;
    for (Operand& result : returned) {
      if (notes_allocation_ && !writes && can_hold_nan(result.tensor))
        note_untaken(state_, result.tensor, origin_.op,
                     count_of_bad(result.read(state_), Bad::Nan));
    }
    if (!judge_) return;
    for (const Operand& output : judge_->outputs()) {
      if (!output.rows.defined() && output.summary->state == State::Readable &&
          !has_nan(*output.summary))
        note_untaken(state_, output.tensor, origin_.op, 0);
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
  Operands arguments_;
  bool notes_allocation_ = false;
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
    return frame_.is_custom = is_custom(node);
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
      const Summary now = quick_summary(state_, t);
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
