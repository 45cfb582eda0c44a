// Judges one outermost call of an operator.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/trace/arguments.hpp"
#include "lovely/detail/trace/custom_functions.hpp"
#include "lovely/detail/trace/findings.hpp"
#include "lovely/detail/trace/infinities.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/names.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/provenance.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/types/trace.hpp"

LOVELY_BEGIN_DETAIL

/// The result of an operator inside another, which that may have saved for the backward pass.
struct Intermediate {
  WeakMemory memory;
  c10::ScalarType dtype;
};
using Intermediates = c10::SmallVector<Intermediate, 8>;

/// All of its storage; undefined if that is freed.
inline at::Tensor values_of(const Intermediate& intermediate) {
  const c10::Storage storage = intermediate.memory.storage();
  if (!storage) return {};
  const auto count = static_cast<int64_t>(storage.nbytes() / c10::elementSize(intermediate.dtype));
  return view_of_storage(storage, intermediate.dtype, {count}, {1}, 0);
}

class CallJudge {
 public:
  CallJudge(TraceState& state, const RunningCall& running, const OverwrittenInputs& overwritten)
      : state_(state),
        role_(running.role()),
        call_(draft_of(running.call)),
        operands_(state, running, overwritten) {}

  /// After `finish`. A view of an argument is not among them.
  const TracedTensors& outputs() const { return operands_.outputs; }

  /// Judges the outputs, after the operator has run.
  void finish(const RunningCall& running, BackwardFrame* frame,
              const Intermediates& intermediates) {
    operands_.add_results(running);
    if (operands_.outputs.empty()) return;
    bool is_any_bad = false;
    for (TracedTensor& output : operands_.outputs) {
      const Summary& summary = output.read(state_);
      if (summary.state == State::Unreadable) count_unread(state_, call_.op, summary);
      call_.outputs.push_back({output.name, summary});
      output.keep_to_its_rows(state_);
      is_any_bad |= has_nan_or_inf(summary);
    }

    std::vector<Mark> marks;
    if (is_any_bad) {
      std::optional<DraftFinding> finding =
          judge_outputs(marks, frame == nullptr || !frame->suspect);
      if (finding && frame == nullptr) publish_or_wait(*finding);
      if (finding && frame != nullptr)
        frame->suspect = std::make_unique<DraftFinding>(std::move(*finding));
      if (frame != nullptr && frame->suspect) {
        for (const TracedTensor& output : operands_.outputs)
          frame->bad_tensors.push_back(output.tensor);
      }
    }
    judge_intermediates(intermediates, marks);
    remember(marks);
  }

 private:
  struct Mark {
    at::Tensor tensor;
    Bad bad;
    Cause cause;
  };

  /// Outside a backward pass.
  void publish_or_wait(const DraftFinding& finding) {
    constexpr size_t kMostWaiting = 100;
    const auto is_own = [&](const TracedTensor& input) {
      return input.summary && has_nan(*input.summary) &&
             is_of_running_function(state_, input.tensor);
    };
    const bool starts_waiting =
        std::any_of(operands_.inputs.begin(), operands_.inputs.end(), is_own);
    if (was_given_its_nan(finding)) {
      std::optional<Waiting> started;
      if (starts_waiting) started = Waiting{finding, {}};
      const TracerLock lock(&state_);
      if (!state_.waiting) state_.waiting.swap(started);
      state_.is_waiting = state_.waiting.has_value();
      if (state_.waiting && state_.waiting->outputs.size() < kMostWaiting) {
        for (const TracedTensor& output : operands_.outputs)
          state_.waiting->outputs.push_back(weak_tensor(output.tensor));
        return;
      }
    }
    settle_waiting(state_);
    publish(state_, finding);
  }

  /// Adds a mark for each kind of bad value in each output. A NaN is reported before any Inf.
  std::optional<DraftFinding> judge_outputs(std::vector<Mark>& marks, bool wants_finding) {
    const auto own_call = std::make_shared<const DraftCall>(call_);
    const TracedTensors& outputs = operands_.outputs;
    const bool has_any_nan =
        std::any_of(outputs.begin(), outputs.end(),
                    [](const TracedTensor& output) { return has_nan(*output.summary); });
    std::optional<DraftFinding> finding;
    for (const TracedTensor& output : outputs) {
      if (!has_nan_or_inf(*output.summary)) continue;
      const std::vector<TracedTensor*> sources = operands_.sources_of(state_, output);
      const InfJudge infinities(state_, role_, sources, output, own_call);

      std::vector<Bad> new_infinities;
      for (const Bad inf : kInfinities) {
        if (count_of_bad(*output.summary, inf) > 0)
          marks.push_back({output.tensor, inf, infinities.cause(inf)});
        if (infinities.is_new(inf)) new_infinities.push_back(inf);
      }
      const bool is_open = wants_finding && !finding;
      bool passes_nan_on = false;
      if (has_nan(*output.summary)) {
        std::optional<Cause> given = given_nan(sources);
        if (role_.only_moves && has_gained_nan(output, sources)) given.reset();
        passes_nan_on = given && role_.only_moves;
        if (given && (given->held_back || given->is_borrowed))
          marks.push_back({output.tensor, Bad::Nan, *given});
        if (is_open && !passes_nan_on) finding = nan_finding(output, given, infinities);
      }
      if (is_open && (!has_any_nan || passes_nan_on) && state_.options.inf &&
          !new_infinities.empty()) {
        finding = report(output.name, first_bad_index(infinities.with_new_ones(), new_infinities));
        finding->is_inf = true;
      }
    }
    return finding;
  }

  /// Whether it has more NaN than moving them explains, as an accumulating `index_put` can.
  static bool has_gained_nan(const TracedTensor& output,
                             const std::vector<TracedTensor*>& sources) {
    int64_t moved = 0;
    for (const TracedTensor* source : sources) {
      if (!has_nan(*source->summary)) continue;
      if (!source->is_aligned || source->summary->numel != output.summary->numel) return false;
      moved += count_of_bad(*source->summary, Bad::Nan);
    }
    return count_of_bad(*output.summary, Bad::Nan) > moved;
  }

  /// Empty if no input holds a NaN.
  std::optional<Cause> given_nan(const std::vector<TracedTensor*>& sources) const {
    std::optional<Cause> given;
    for (const TracedTensor* source : sources) {
      if (!has_nan(*source->summary) || (given && given->held_back)) continue;
      const bool was_borrowed = given && given->is_borrowed;
      given = state_.provenance.cause_of(source->tensor, byte_range_of(source->tensor), Bad::Nan);
      given->is_borrowed |= was_borrowed || is_borrowed(source->tensor);
    }
    return given;
  }

  DraftFinding nan_finding(const TracedTensor& output, const std::optional<Cause>& given,
                           const InfJudge& infinities) {
    if (given && given->held_back) return *given->held_back;
    DraftFinding finding = report(output.name, first_bad_index(output.tensor, {Bad::Nan}));
    if (given) finding.unknown_origin = blind_spot(state_);
    finding.from_outside = given && finding.unknown_origin.empty();
    finding.is_borrowed = given && given->is_borrowed;
    if (const auto cause = infinities.given_cause(); cause && cause->call) {
      finding.inf_makers = cause->others;
      finding.inf_makers.insert(finding.inf_makers.begin(), cause->call);
    }
    return finding;
  }

  /// An operator can keep a NaN out of its results and still save it for the backward pass, as
  /// cross_entropy does with an ignored row. The finding waits until something computes with it.
  void judge_intermediates(const Intermediates& intermediates, std::vector<Mark>& marks) {
    for (const Intermediate& intermediate : intermediates) {
      if (operands_.has_storage(intermediate.memory.key())) continue;
      TracedTensor saved{"a tensor saved for backward", values_of(intermediate)};
      if (!saved.tensor.defined()) continue;
      if (!has_nan(saved.read(state_))) continue;
      const std::vector<TracedTensor*> sources = operands_.sources_of(state_, saved);
      const InfJudge infinities(state_, role_, sources, saved, nullptr);
      DraftFinding finding = nan_finding(saved, given_nan(sources), infinities);
      if (finding.output == saved.name) finding.index.reset();  // Its shape is not known.
      marks.push_back(
          {saved.tensor,
           Bad::Nan,
           {Cause::Rank::Made, nullptr, std::make_shared<const DraftFinding>(std::move(finding))}});
    }
  }

  DraftFinding report(const std::string& output, std::optional<std::vector<int64_t>> index) {
    DraftCall call = call_;
    const ModelNames names(state_.named, call.backward_node.empty());
    for (const TracedTensors* inputs : {&operands_.inputs, &operands_.integer_inputs}) {
      for (const TracedTensor& input : *inputs) {
        call.inputs.push_back({input.name,
                               input.is_written && input.summary
                                   ? *input.summary
                                   : summary_in_operator(input.tensor, state_.printing, true),
                               names.of(input.tensor)});
      }
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      call.outputs[i].summary =
          summary_in_operator(operands_.outputs[i].tensor, state_.printing, true);
      call.outputs[i].parameter = names.of(operands_.outputs[i].tensor);
    }
    DraftFinding finding = new_finding(state_, std::move(call), output, std::move(index));
    add_makers_from_other_threads(finding.history);
    return finding;
  }

  /// A thread's history has only its own calls, but a worker may have prepared an input.
  void add_makers_from_other_threads(std::vector<DraftCall>& history) const {
    const auto most = static_cast<size_t>(state_.options.history);
    for (const TracedTensor& input : operands_.inputs) {
      const auto is_it = [&](const DraftCall& call) { return call.source == input.maker; };
      if (input.maker && input.maker->thread != call_.source->thread && history.size() < 2 * most &&
          std::none_of(history.begin(), history.end(), is_it))
        history.push_back(draft_of(input.maker));
    }
    // The oldest of this thread's own make room for them.
    history.erase(history.begin(),
                  history.end() - static_cast<ptrdiff_t>(std::min(most, history.size())));
    std::sort(history.begin(), history.end(), [](const DraftCall& a, const DraftCall& b) {
      return a.source->number < b.source->number;
    });
  }

  void remember(const std::vector<Mark>& marks) {
    for (const TracedTensor& output : operands_.outputs) {
      if (output.is_written && !output.rows.defined() && output.summary->state == State::Readable &&
          state_.provenance.knows(output.tensor))
        state_.provenance.overwrite(output.tensor, byte_range_of(output.tensor));
    }
    for (const Mark& mark : marks)
      state_.provenance.add(mark.tensor, byte_range_of(mark.tensor), mark.bad, mark.cause);
    if (const auto length = static_cast<size_t>(state_.options.history); length > 0) {
      PastCall& past = state_.thread().history.add(call_.source, length);
      past.judged = std::make_unique<DraftCall>(std::move(call_));
    }
  }

  TraceState& state_;
  const OperatorRole& role_;
  DraftCall call_;
  CallOperands operands_;
};

LOVELY_END_DETAIL
