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

#include "lovely/detail/config.hpp"
#include "lovely/detail/hook/hook.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/process.hpp"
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
  if (!has_nan(Operand{"", t}.read(state))) return true;
  return can_be_marked(t) && inspect(t, kFactsOnly, [](Subject& subject) {
           return attempt(subject.facts, [&] {
             bits_of_values(subject.tensor).masked_fill_(subject.tensor.isnan(), kUninitialisedNan);
           });
         });
}

/// Undefined if it has no NaN but marked ones; else the tensor, with zeros for those.
inline at::Tensor with_written_nan(const TraceState& state, const at::Tensor& t) {
  if (!has_nan(Operand{"", t}.read(state))) return {};
  if (!can_be_marked(t)) return t;
  const at::Tensor written = from_dense_values(t, [](const at::Tensor& values) {
    return values.masked_fill(bits_of_values(values).eq(kUninitialisedNan), 0);
  });
  return written.defined() && has_nan(summary_in_operator(written, state.printing, false))
             ? written
             : at::Tensor();
}

/// Of a storage that `t` has only a part of, nothing new is known.
inline void note_clean(TraceState& state, const at::Tensor& t, const std::string& op) {
  const std::optional<Place> place = place_of(t);
  const bool is_whole = place && place->is_solid && place->first == 0 &&
                        static_cast<size_t>(place->end) == storage_of(t)->nbytes();
  const NodeNumber now = next_node_number();
  const ProcessLock lock;
  if (!is_whole) return state.clean.set_taken(memory_of(t), false);
  state.clean.add(memory_of(t), {place->storage, weak_tensor(t), t.scalar_type(), op, now});
}

/// Publishes the finding if `t`, which lies in the memory of `entry`, has a NaN.
inline void judge_clean_memory(TraceState& state, const CleanMemory::Entry& entry,
                               const at::Tensor& t, bool has_shape = true) {
  if (custom_maker_of(t) != nullptr) {
    if (const auto finding = custom_forward_finding(state, t)) publish(state, *finding);
    return;
  }
  const at::Tensor written = with_written_nan(state, t);
  std::optional<NanFinding> finding;
  if (written.defined())
    finding = finding_in(state, {entry.op, {}, {}, {}, {}}, {"result", written}, false);
  if (!finding) return;
  finding->from_outside = finding->is_raw_write = true;
  finding->call.outputs[0].parameter =
      ModelNames(state.named, trace_thread().frame == nullptr).of(t);
  if (!has_shape) finding->index.reset();
  publish(state, *finding);
}

/// Keeps the record of clean memory up to date around one operator.
class RawWriteJudge {
 public:
  RawWriteJudge(TraceState& state, const OperatorCall& call) : state_(state), role_(call.role) {
    for (size_t i = 0; i < std::min(call.arguments.size(), role_.parameters.size()); ++i) {
      if (role_.parameters[i].is_read) add_operands(read_, {}, call.arguments[i]);
      if (role_.parameters[i].is_written) add_operands(written_, {}, call.arguments[i]);
    }
    const auto has_bytes = [](const Operand& each) {
      return each.tensor.numel() > 0 ||
             (storage_of(each.tensor) != nullptr && storage_of(each.tensor)->nbytes() > 0);
    };
    is_all_new_ = role_.allocates && call.name != "aten::set_" &&
                  std::none_of(written_.begin(), written_.end(), has_bytes);
  }

  const Operands& inputs() const { return read_; }

  /// For an operator that the tracer does not judge, and that may write anything.
  void pass_over() {
    forget_written();
    const ProcessLock lock;
    for (const Operand& input : read_) {
      if (role_.is_collective) state_.clean.forget(memory_of(input.tensor));
      if (!role_.allocates) state_.clean.set_taken(memory_of(input.tensor), true);
    }
  }

  void allocated(const std::string& op, c10::ArrayRef<c10::IValue> results) {
    pass_over();
    if (!is_all_new_ || results.empty() || !results[0].isTensor()) return;
    const at::Tensor& t = results[0].toTensor();
    if (can_hold_nan(t) && mark_uninitialised(state_, t)) note_clean(state_, t, op);
  }

  /// `outputs` are the floating-point ones, all of them read.
  void computed(const std::string& op, const Operands& outputs,
                c10::ArrayRef<c10::IValue> results) {
    if (outputs.empty()) return without_floats(results);
    const auto is_bad = [](const Operand& output) { return has_nan(*output.summary); };
    const bool may_hand_on =
        role_.only_moves && std::any_of(outputs.begin(), outputs.end(), is_bad);
    std::optional<std::string> suspected;
    for (const Operand& input : read_) {
      if (!can_hold_nan(input.tensor)) continue;
      const auto entry = may_hand_on ? clean_entry_of(state_, input.tensor) : std::nullopt;
      if (entry && !is_written(input) && with_written_nan(state_, input.tensor).defined())
        suspected = entry->op;
      const ProcessLock lock;
      state_.clean.set_taken(memory_of(input.tensor), true);
    }
    for (const Operand& output : outputs) {
      const bool is_known = !output.rows.defined() && output.summary->state == State::Readable;
      if (is_bad(output) ? suspected.has_value() : is_known) {
        note_clean(state_, output.tensor, is_bad(output) ? *suspected : op);
      } else {
        const ProcessLock lock;
        state_.clean.forget(memory_of(output.tensor));
      }
    }
  }

 private:
  bool is_written(const Operand& input) const {
    return std::any_of(written_.begin(), written_.end(), [&](const Operand& output) {
      return memory_of(output.tensor) == memory_of(input.tensor);
    });
  }

  /// An `argmax` or an `item` would swallow the NaN. A view does not, and nor does a test for one.
  void without_floats(c10::ArrayRef<c10::IValue> results) {
    Operands returned;
    for (const c10::IValue& result : results) add_operands(returned, {}, result);
    const auto is_float = [](const Operand& result) { return can_hold_nan(result.tensor); };
    // A copy that does not block is still writing its result.
    if (std::any_of(written_.begin(), written_.end(), is_float) && role_.only_moves)
      return forget_written();
    if (role_.tests_for_nan || std::any_of(returned.begin(), returned.end(), is_float)) return;
    for (const Operand& input : read_) {
      if (const auto entry = clean_entry_of(state_, input.tensor);
          entry && can_hold_nan(input.tensor))
        judge_clean_memory(state_, *entry, input.tensor);
    }
  }

  void forget_written() {
    const ProcessLock lock;
    for (const Operand& output : written_) state_.clean.forget(memory_of(output.tensor));
  }

  TraceState& state_;
  const OperatorRole& role_;
  Operands read_;
  Operands written_;
  /// All of the result is uninitialised.
  bool is_all_new_ = false;
};

/// Reads what no operator has taken, and the model's tensors and their gradients. Those of another
/// thread could be in the middle of a change, so it leaves them.
inline void judge_untaken(TraceState& state) {
  settle_waiting(state);
  const uint64_t thread = next_node_number().thread;
  std::vector<CleanMemory::Entry> untaken;
  {
    const ProcessLock lock;
    untaken = state.clean.untaken_of(thread);
  }
  for (const CleanMemory::Entry& entry : untaken) {
    const c10::Storage storage(entry.storage.lock());
    const at::Tensor t = tensor_behind(entry.tensor);
    if (state.done || !storage) continue;
    if (t.defined() && memory_of(t) == &*entry.storage.lock()) {
      judge_clean_memory(state, entry, t);
    } else {
      const auto count = static_cast<int64_t>(storage.nbytes() / c10::elementSize(entry.dtype));
      judge_clean_memory(state, entry, view_of_storage(storage, entry.dtype, {count}, {1}, 0),
                         false);
    }
  }
  if (thread != state.home_thread || trace_thread().frame != nullptr) return;
  for (const at::Tensor& t : with_gradients(state.named)) {
    if (const auto entry = clean_entry_of(state, t); entry && !state.done)
      judge_clean_memory(state, *entry, t);
  }
}

/// At the start, so that a hand-written optimizer is seen.
inline void note_clean_model(TraceState& state) {
  for (const at::Tensor& t : with_gradients(state.named)) {
    if (!has_nan(Operand{"", t}.read(state))) note_clean(state, t, "the tracer's start");
  }
}

LOVELY_END_DETAIL
