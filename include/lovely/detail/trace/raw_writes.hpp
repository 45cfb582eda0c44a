// Note [Writes through pointers]
// A kernel of the program's own raises no event. So the tracer remembers which memory it has seen
// clean, and a NaN there is that kernel's. An operator that computes with it shows it. One that
// only moves it hands the suspicion on to its result, one that gives no floats has its input read,
// and what no operator has taken is read when the program asks for the finding.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/trace/custom_functions.hpp"
#include "lovely/detail/trace/findings.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/names.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

/// Memory that is only allocated may hold NaN already. Those get these bits, which are a NaN too in
/// any float of two bytes or more, so that the program's own can be told from them.
inline constexpr int64_t kUninitialisedNan = -3;

inline bool can_be_marked(const at::Tensor& t) { return !t.is_complex() && t.element_size() > 1; }

inline at::Tensor bits_of_values(const at::Tensor& values) {
  return reinterpret(values, plain_dtype_of_size(values.element_size()));
}

/// Returns false if the memory holds NaN that cannot be marked.
inline bool mark_uninitialised(const TraceState& state, const at::Tensor& t) {
  if (is_plainly_finite(t) || !has_nan(TracedTensor{"", t}.read(state))) return true;
  return can_be_marked(t) && inspect(t, kFactsOnly, [](Subject& subject) {
           return attempt(subject.facts, [&] {
             bits_of_values(subject.tensor).masked_fill_(subject.tensor.isnan(), kUninitialisedNan);
           });
         });
}

/// Undefined if it has no NaN but marked ones; else the tensor, with zeros for those.
inline at::Tensor with_written_nan(const TraceState& state, const at::Tensor& t) {
  if (!has_nan(TracedTensor{"", t}.read(state))) return {};
  if (!can_be_marked(t)) return t;
  const at::Tensor written = from_dense_values(t, [](const at::Tensor& values) {
    return values.masked_fill(bits_of_values(values).eq(kUninitialisedNan), 0);
  });
  return written.defined() && has_nan(summary_in_operator(written, state.printing, false))
             ? written
             : at::Tensor();
}

/// Of a storage that `t` has only a part of, nothing new is known.
inline void note_clean(TraceState& state, const at::Tensor& t, const CallRef& maker) {
  const auto is_whole = [&] {
    if (const std::optional<FloatBytes> bytes = float_bytes_of(t)) return bytes->is_whole;
    const ByteRange range = byte_range_of(t);
    return range.is_solid && range.first == 0 &&
           static_cast<size_t>(range.end) == storage_of(t)->nbytes();
  };
  if (is_whole()) {
    state.clean.add(t, {weak_tensor(t), t.scalar_type(), maker, next_node_number()});
  } else {
    state.clean.mark_untaken(t);
  }
}

/// Publishes the finding if `t`, which lies in the memory of `entry`, has a NaN. If `suspects` is
/// defined, the finding has the place of its first NaN instead.
inline void judge_clean_memory(TraceState& state, const CleanMemory::Entry& entry,
                               const at::Tensor& t, bool has_shape = true,
                               const at::Tensor& suspects = {}) {
  if (is_plainly_finite(t)) return;
  if (custom_maker_of(t) != nullptr) {
    if (const auto finding = custom_forward_finding(state, t)) publish(state, *finding);
    return;
  }
  const at::Tensor written = with_written_nan(state, t);
  std::optional<DraftFinding> finding;
  if (written.defined())
    finding = finding_in(
        state,
        {{entry.maker ? entry.maker->op->name : "the tracer's start", {}, {}, {}, {}}, entry.maker},
        {"result", written}, false);
  if (!finding) return;
  finding->from_outside = finding->is_raw_write = true;
  finding->is_borrowed = is_borrowed(t);
  finding->call.outputs[0].parameter =
      ModelNames(state.named, state.thread().frame == nullptr).of(t);
  if (suspects.defined()) finding->index = first_bad_index(suspects, {Bad::Nan});
  if (!has_shape) finding->index.reset();
  publish(state, *finding);
}

/// Keeps the record of clean memory up to date around one operator.
class RawWriteJudge {
 public:
  RawWriteJudge(TraceState& state, const RunningCall& running)
      : state_(state), running_(running), role_(running.role()) {
    const auto has_bytes = [](const Operand& each) {
      const c10::StorageImpl* storage = storage_of(each.tensor);
      return each.is_written &&
             (each.tensor.numel() > 0 || (storage != nullptr && storage->nbytes() > 0));
    };
    is_all_new_ = role_.allocates && running.call->op->name != "aten::set_" &&
                  std::none_of(running.arguments.begin(), running.arguments.end(), has_bytes);
  }

  /// For an operator that the tracer does not judge, and that may write anything.
  void pass_over() {
    forget_written();
    for (const Operand& input : running_.arguments) {
      if (input.is_read && role_.is_collective) state_.clean.forget(input.tensor);
      if (input.is_read && !role_.allocates) state_.clean.excuse(input.tensor);
    }
  }

  void allocated() {
    pass_over();
    if (!is_all_new_ || running_.results.empty()) return;
    const at::Tensor& t = running_.results[0].tensor;
    if (can_hold_nan(t) && mark_uninitialised(state_, t)) note_clean(state_, t, running_.call);
  }

  /// `outputs` are the floating-point ones, all of them read.
  void computed(const TracedTensors& outputs) {
    if (outputs.empty()) return without_floats();
    const auto is_bad = [](const TracedTensor& output) { return has_nan(*output.summary); };
    const bool may_hand_on =
        role_.only_moves && std::any_of(outputs.begin(), outputs.end(), is_bad);
    std::optional<CallRef> suspected;
    for (const Operand& input : running_.arguments) {
      if (!input.is_read || !can_hold_nan(input.tensor)) continue;
      const auto entry = may_hand_on ? state_.clean.find(input.tensor) : std::nullopt;
      if (entry && !is_written(input) && with_written_nan(state_, input.tensor).defined())
        suspected = entry->maker;
      state_.clean.mark_taken(input.tensor);
    }
    for (const TracedTensor& output : outputs) {
      const bool is_known = !output.rows.defined() && output.summary->state == State::Readable;
      if (is_bad(output) ? suspected.has_value() : is_known) {
        note_clean(state_, output.tensor, is_bad(output) ? *suspected : running_.call);
      } else {
        state_.clean.forget(output.tensor);
      }
    }
  }

 private:
  bool is_written(const Operand& input) const {
    return std::any_of(
        running_.arguments.begin(), running_.arguments.end(), [&](const Operand& other) {
          return other.is_written && memory_of(other.tensor) == memory_of(input.tensor);
        });
  }

  /// An `argmax` or an `item` would swallow the NaN. A view does not, and nor does a test for one.
  void without_floats() {
    const auto is_float = [](const Operand& operand) { return can_hold_nan(operand.tensor); };
    if (running_.is_still_writing) return forget_written();
    // Integers that lie among floats may have the bits of a NaN.
    for (const Operand& argument : running_.arguments) {
      if (argument.is_written && !is_float(argument)) state_.clean.forget(argument.tensor);
    }
    if (role_.tests_for_nan ||
        std::any_of(running_.results.begin(), running_.results.end(), is_float))
      return;
    for (const Operand& input : running_.arguments) {
      if (!input.is_read || !is_float(input)) continue;
      if (const auto entry = state_.clean.find(input.tensor))
        judge_clean_memory(state_, *entry, input.tensor);
    }
  }

  void forget_written() {
    for (const Operand& argument : running_.arguments) {
      if (argument.is_written) state_.clean.forget(argument.tensor);
    }
  }

  TraceState& state_;
  const RunningCall& running_;
  const OperatorRole& role_;
  /// All of the result is uninitialised.
  bool is_all_new_ = false;
};

/// Undefined if `t`, which has all of its storage, has no written NaN outside those parts of it.
/// Otherwise a copy that has only such NaN.
inline at::Tensor with_written_nan_outside(const TraceState& state, const at::Tensor& t,
                                           const std::vector<StoragePart>& parts) {
  if (is_plainly_finite(t)) return {};
  const at::Tensor written = with_written_nan(state, t);
  if (!written.defined()) return {};
  const at::Tensor rest = from_dense_values(written, [&](const at::Tensor& values) {
    at::Tensor copy = values.new_empty_strided(t.sizes(), t.strides()).copy_(values);
    for (const StoragePart& part : parts)
      copy.as_strided(part.sizes, part.strides, part.offset).fill_(0);
    return copy;
  });
  return rest.defined() && has_nan(summary_in_operator(rest, state.printing, false)) ? rest
                                                                                     : at::Tensor();
}

/// Reads what no operator has taken, and the model's tensors and their gradients. Those of another
/// thread could be in the middle of a change, so it leaves them.
inline void judge_untaken(TraceState& state) {
  settle_waiting(state);
  for (const auto& [memory, entry, taken_parts] : state.clean.untaken()) {
    const c10::Storage storage = memory.storage();
    const at::Tensor t = tensor_behind(entry.tensor);
    if (state.done || !storage) continue;
    const auto count = static_cast<int64_t>(storage.nbytes() / c10::elementSize(entry.dtype));
    const bool has_shape =
        t.defined() && memory_of(t) == memory.key() && (taken_parts.empty() || !part_of_storage(t));
    const at::Tensor all = has_shape ? t : view_of_storage(storage, entry.dtype, {count}, {1}, 0);
    if (taken_parts.empty()) {
      judge_clean_memory(state, entry, all, has_shape);
    } else if (const at::Tensor rest = with_written_nan_outside(state, all, taken_parts);
               rest.defined()) {
      judge_clean_memory(state, entry, all, has_shape, rest);
    }
  }
  if (next_node_number().thread != state.home_thread || state.thread().frame != nullptr) return;
  for (const at::Tensor& t : with_gradients(state.named)) {
    if (const auto entry = state.clean.find(t); entry && !state.done)
      judge_clean_memory(state, *entry, t);
  }
}

/// At the start, so that a hand-written optimizer is seen.
inline void note_clean_model(TraceState& state) {
  for (const at::Tensor& t : with_gradients(state.named)) {
    if (!has_nan(TracedTensor{"", t}.read(state))) note_clean(state, t, {});
  }
}

LOVELY_END_DETAIL
