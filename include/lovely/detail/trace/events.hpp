// What the NaN tracer does around each operator and each backward node.
#pragma once

#include <algorithm>
#include <functional>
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
#include "lovely/detail/trace/quick.hpp"
#include "lovely/detail/trace/raw_writes.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

class NanOperatorEvent final : public OperatorEvent {
 public:
  NanOperatorEvent(TraceState& state, const RunningCall& running)
      : state_(state),
        thread_(state.thread()),
        frame_(thread_.frame),
        raw_writes_(state, running),
        overwritten_(thread_.scratch) {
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
    if (is_excused_ || role.allocates) return;
    may_save_tensors_ = running.call->builds_graph;
    if (!can_wait(running)) judge_ = std::make_unique<CallJudge>(state, running, overwritten_);
  }

  bool watches_inner_operators() const override { return may_save_tensors_; }
  void inner_operator_finished(c10::ArrayRef<c10::IValue> results) override {
    for (const c10::IValue& result : results) {
      if (!result.isTensor() || !can_hold_nan(result.toTensor())) continue;
      const at::Tensor& t = result.toTensor();
      const auto is_it = [&](const Intermediate& known) {
        return known.memory.key() == memory_of(t);
      };
      // A recurrent layer has thousands, of which only the latest are likely to come again.
      const auto recent = intermediates_.end() -
                          std::min<ptrdiff_t>(8, intermediates_.end() - intermediates_.begin());
      if (storage_of(t) != nullptr && has_real_storage(t) &&
          std::none_of(recent, intermediates_.end(), is_it))
        intermediates_.push_back({WeakMemory(t), t.scalar_type()});
    }
  }

  void finish(const RunningCall& running) override {
    if (running.threw || is_excused_) return raw_writes_.pass_over();
    if (running.role().allocates) return raw_writes_.allocated();
    drop_needless_intermediates(running);
    if (!judge_ && finish_if_healthy(running)) return;
    if (!judge_) judge_ = std::make_unique<CallJudge>(state_, running, overwritten_);
    judge_->finish(running, frame_, intermediates_);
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
  static bool has_memory(const Operands& operands, const void* memory, bool only_if_written) {
    return std::any_of(operands.begin(), operands.end(), [&](const Operand& each) {
      return (each.is_written || !only_if_written) && memory_of(each.tensor) == memory;
    });
  }

  /// Whether the full judgement can wait for a bad output. See Note [Healthy operators].
  bool can_wait(const RunningCall& running) {
    constexpr size_t kMostArguments = 16;
    const Operands& arguments = running.arguments;
    const auto is_bad_number = [](const c10::IValue& value) {
      return value.isDouble() && !is_finite(value.toDouble());
    };
    const auto is_plain = [](const Operand& each) { return is_plain_on_host(each.tensor); };
    if (arguments.size() > kMostArguments ||
        !std::all_of(arguments.begin(), arguments.end(), is_plain) ||
        std::any_of(running.values.begin(), running.values.end(), is_bad_number))
      return false;
    return std::all_of(arguments.begin(), arguments.end(), [&](const Operand& each) {
      if (!each.is_read || !can_hold_nan(each.tensor) ||
          !has_memory(arguments, memory_of(each.tensor), true))
        return true;
      if (!running.role().changes_only_metadata) return overwritten_.keep(each);
      // No other view of a finite storage can be bad. Every zero_grad comes here, by detach_.
      const std::optional<FloatBytes> bytes = float_bytes_of(each.tensor);
      return bytes && bytes->is_whole && are_finite(*bytes);
    });
  }

  /// Leaves one of each storage that is alive, and is no result.
  void drop_needless_intermediates(const RunningCall& running) {
    const auto is_needless = [&](const Intermediate& each) {
      return each.memory.is_freed() || has_memory(running.results, each.memory.key(), false);
    };
    const auto end = std::remove_if(intermediates_.begin(), intermediates_.end(), is_needless);
    std::stable_sort(intermediates_.begin(), end, [](const Intermediate& a, const Intermediate& b) {
      return std::less<>()(a.memory.key(), b.memory.key());
    });
    const auto is_same = [](const Intermediate& a, const Intermediate& b) {
      return a.memory.key() == b.memory.key();
    };
    intermediates_.erase(std::unique(intermediates_.begin(), end, is_same), intermediates_.end());
  }

  /// Returns false, and has changed nothing, unless all that the operator has made is finite.
  bool finish_if_healthy(const RunningCall& running) {
    c10::SmallVector<const Operand*, 4> outputs;
    for (const Operand& argument : running.arguments) {
      if (argument.is_written && can_hold_nan(argument.tensor)) outputs.push_back(&argument);
    }
    for (const Operand& result : running.results) {
      if (!can_hold_nan(result.tensor) || result.position == running.role().scratch_result)
        continue;
      const auto is_its_base = [&](const Operand& each) {
        return (each.is_read || each.is_written) && can_hold_nan(each.tensor) &&
               memory_of(each.tensor) == memory_of(result.tensor);
      };
      if (may_have_tangent(result.tensor)) return false;
      if (std::none_of(running.arguments.begin(), running.arguments.end(), is_its_base))
        outputs.push_back(&result);
    }
    if (outputs.empty()) return raw_writes_.computed({}), true;
    const auto is_healthy = [](const Operand* output) { return is_plainly_finite(output->tensor); };
    const auto is_harmless = [&](const Intermediate& each) {
      const at::Tensor t =
          has_memory(running.arguments, each.memory.key(), false) ? at::Tensor() : values_of(each);
      return !t.defined() || t.numel() == 0 || is_plainly_finite(t);
    };
    if (!std::all_of(outputs.begin(), outputs.end(), is_healthy) ||
        !std::all_of(intermediates_.begin(), intermediates_.end(), is_harmless))
      return false;
    remember_healthy(running, outputs);
    return true;
  }

  void remember_healthy(const RunningCall& running, c10::ArrayRef<const Operand*> outputs) {
    for (const Operand& input : running.arguments) {
      if (input.is_read && !input.is_written && can_hold_nan(input.tensor))
        state_.clean.mark_taken(input.tensor);
    }
    const auto length = static_cast<size_t>(state_.options.history);
    PastCall* past = length > 0 ? &thread_.history.add(running.call, length) : nullptr;
    for (const Operand* output : outputs) {
      const at::Tensor& t = output->tensor;
      if (output->is_written && state_.provenance.knows(t))
        state_.provenance.overwrite(t, byte_range_of(t));
      note_clean(state_, t, running.call);
      if (past != nullptr)
        past->outputs.push_back({{{}, output->position, output->item},
                                 output->is_written,
                                 weak_tensor(t),
                                 version_of(t),
                                 t.scalar_type(),
                                 {t.sizes().begin(), t.sizes().end()}});
    }
  }

  TraceState& state_;
  TraceThread& thread_;
  BackwardFrame* frame_;
  RawWriteJudge raw_writes_;
  OverwrittenInputs overwritten_;
  Intermediates intermediates_;
  bool is_excused_ = false;
  bool may_save_tensors_ = false;
  /// Null while the operator may be healthy.
  std::unique_ptr<CallJudge> judge_;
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
