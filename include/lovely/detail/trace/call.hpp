// Judges one outermost call of an operator.
#pragma once

#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/process.hpp"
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

class CallJudge {
 public:
  CallJudge(TraceState& state, const OperatorCall& call)
      : state_(state), role_(call.role), call_{call.name, {}, {}, {}, {}}, operands_(state, call) {
    const auto requires_grad = [](const Operand& input) { return input.tensor.requires_grad(); };
    may_save_tensors_ =
        c10::GradMode::is_enabled() &&
        std::any_of(operands_.inputs.begin(), operands_.inputs.end(), requires_grad);
  }

  /// Whether the call may keep tensors of its own for the backward pass.
  bool may_save_tensors() const { return may_save_tensors_; }

  void note_intermediates(c10::ArrayRef<c10::IValue> results) {
    for (const c10::IValue& result : results) {
      if (!result.isTensor() || !can_hold_nan(result.toTensor())) continue;
      const at::Tensor& t = result.toTensor();
      if (has_real_storage(t) && storage_of(t) != nullptr)
        intermediates_.emplace(weak_storage(t), t.scalar_type());
    }
  }

  /// After `finish`. A view of an argument is not among them.
  const Operands& outputs() const { return operands_.outputs; }

  /// Judges the outputs, after the operator has run.
  void finish(c10::ArrayRef<c10::IValue> results, BackwardFrame* frame) {
    operands_.add_results(results);
    if (operands_.outputs.empty()) return;
    if (frame != nullptr) {
      call_.backward_node = frame->node;
      call_.forward_op = frame->origin.op;
    }
    bool is_any_bad = false;
    for (Operand& output : operands_.outputs) {
      const Summary& summary = output.read(state_);
      if (summary.state == State::Unreadable) count_unread(state_, call_.op, summary);
      call_.outputs.push_back({output.name, summary});
      output.keep_to_its_rows(state_);
      is_any_bad |= has_nan_or_inf(summary);
    }

    std::vector<Mark> marks;
    if (is_any_bad) {
      std::optional<NanFinding> finding = judge_outputs(marks, frame == nullptr || !frame->suspect);
      if (finding && frame == nullptr) publish_or_wait(*finding);
      if (finding && frame != nullptr) frame->suspect = std::move(finding);
      if (frame != nullptr && frame->suspect) {
        for (const Operand& output : operands_.outputs) frame->bad_tensors.push_back(output.tensor);
      }
    }
    judge_intermediates(marks);
    remember(marks);
  }

 private:
  struct Mark {
    std::optional<Place> place;
    Bad bad;
    Cause cause;
  };

  /// Outside a backward pass.
  void publish_or_wait(const NanFinding& finding) {
    constexpr size_t kMostWaiting = 100;
    const auto is_own = [&](const Operand& input) {
      return input.summary && has_nan(*input.summary) &&
             is_of_running_function(state_, input.tensor);
    };
    const bool starts_waiting =
        std::any_of(operands_.inputs.begin(), operands_.inputs.end(), is_own);
    if (was_given_its_nan(finding)) {
      std::optional<Waiting> started;
      if (starts_waiting) started = Waiting{finding, {}};
      const ProcessLock lock;
      if (!state_.waiting) state_.waiting.swap(started);
      if (state_.waiting && state_.waiting->outputs.size() < kMostWaiting) {
        for (const Operand& output : operands_.outputs)
          state_.waiting->outputs.push_back(weak_tensor(output.tensor));
        return;
      }
    }
    settle_waiting(state_);
    publish(state_, finding);
  }

  /// Adds a mark for each kind of bad value in each output. A NaN is reported before any Inf.
  std::optional<NanFinding> judge_outputs(std::vector<Mark>& marks, bool wants_finding) {
    const auto own_call = std::make_shared<const TracedCall>(call_);
    const Operands& outputs = operands_.outputs;
    const bool has_any_nan = std::any_of(outputs.begin(), outputs.end(), [](const Operand& output) {
      return has_nan(*output.summary);
    });
    std::optional<NanFinding> finding;
    for (const Operand& output : outputs) {
      if (!has_nan_or_inf(*output.summary)) continue;
      const std::vector<Operand*> sources = operands_.sources_of(state_, output);
      const InfJudge infinities(state_, role_, sources, output, own_call);
      const std::optional<Place> place = place_of(output.tensor);
      std::vector<Bad> new_infinities;
      for (const Bad inf : kInfinities) {
        if (count_of_bad(*output.summary, inf) > 0)
          marks.push_back({place, inf, infinities.cause(inf)});
        if (infinities.is_new(inf)) new_infinities.push_back(inf);
      }
      const bool is_open = wants_finding && !finding;
      bool passes_nan_on = false;
      if (has_nan(*output.summary)) {
        std::optional<Cause> given = given_nan(sources);
        if (role_.only_moves && has_gained_nan(output, sources)) given.reset();
        passes_nan_on = given && role_.only_moves;
        if (given && given->held_back) marks.push_back({place, Bad::Nan, *given});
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
  static bool has_gained_nan(const Operand& output, const std::vector<Operand*>& sources) {
    int64_t moved = 0;
    for (const Operand* source : sources) {
      if (!has_nan(*source->summary)) continue;
      if (!source->is_aligned || source->summary->numel != output.summary->numel) return false;
      moved += count_of_bad(*source->summary, Bad::Nan);
    }
    return count_of_bad(*output.summary, Bad::Nan) > moved;
  }

  /// Empty if no input holds a NaN.
  std::optional<Cause> given_nan(const std::vector<Operand*>& sources) const {
    std::optional<Cause> given;
    for (const Operand* source : sources) {
      if (!has_nan(*source->summary) || (given && given->held_back)) continue;
      const std::optional<Place> place = place_of(source->tensor);
      const ProcessLock lock;
      given = place ? state_.provenance.cause_of(*place, Bad::Nan) : Cause();
    }
    return given;
  }

  NanFinding nan_finding(const Operand& output, const std::optional<Cause>& given,
                         const InfJudge& infinities) {
    if (given && given->held_back) {
      NanFinding finding = *given->held_back;
      finding.options = state_.printing;
      return finding;
    }
    NanFinding finding = report(output.name, first_bad_index(output.tensor, {Bad::Nan}));
    if (given) finding.unknown_origin = blind_spot(state_);
    finding.from_outside = given && finding.unknown_origin.empty();
    if (const auto cause = infinities.given_cause(); cause && cause->call) {
      finding.inf_source = *cause->call;
      for (const auto& other : cause->others) finding.other_inf_sources.push_back(*other);
    }
    return finding;
  }

  /// An operator can keep a NaN out of its results and still save it for the backward pass, as
  /// cross_entropy does with an ignored row. The finding waits until something computes with it.
  void judge_intermediates(std::vector<Mark>& marks) {
    for (const auto& [weak, dtype] : intermediates_) {
      const c10::Storage storage(weak.lock());
      if (!storage || operands_.has_storage(&*weak.lock())) continue;
      const auto count = static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype));
      Operand saved{"a tensor saved for backward",
                    view_of_storage(storage, dtype, {count}, {1}, 0)};
      if (!has_nan(saved.read(state_))) continue;
      const std::vector<Operand*> sources = operands_.sources_of(state_, saved);
      const InfJudge infinities(state_, role_, sources, saved, nullptr);
      NanFinding finding = nan_finding(saved, given_nan(sources), infinities);
      if (finding.output == saved.name) finding.index.reset();  // Its shape is not known.
      finding.options =
          {};  // A mark is dropped under the lock, where the program's formatter must not be.
      marks.push_back(
          {place_of(saved.tensor),
           Bad::Nan,
           {Cause::Rank::Made, nullptr, std::make_shared<const NanFinding>(std::move(finding))}});
    }
  }

  NanFinding report(const std::string& output, std::optional<std::vector<int64_t>> index) {
    TracedCall call = call_;
    const ModelNames names(state_.named, call.backward_node.empty());
    for (const Operands* inputs : {&operands_.inputs, &operands_.integer_inputs}) {
      for (const Operand& input : *inputs) {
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
    return new_finding(state_, std::move(call), output, std::move(index));
  }

  void remember(const std::vector<Mark>& marks) {
    std::vector<std::optional<Place>> overwritten;
    const auto knows_anything = [&] {
      const ProcessLock lock;
      return !state_.provenance.is_empty();
    };
    if (operands_.outputs[0].is_written && knows_anything()) {
      for (const Operand& output : operands_.outputs) {
        if (output.is_written && !output.rows.defined() && output.summary->state == State::Readable)
          overwritten.push_back(place_of(output.tensor));
      }
    }
    const ProcessLock lock;
    for (const std::optional<Place>& place : overwritten) {
      if (place) state_.provenance.overwrite(*place);
    }
    for (const Mark& mark : marks) {
      if (mark.place) state_.provenance.add(*mark.place, mark.bad, mark.cause);
    }
    state_.history.push_back(std::move(call_));
    if (state_.history.size() > static_cast<size_t>(state_.options.history))
      state_.history.pop_front();
  }

  TraceState& state_;
  const OperatorRole& role_;
  TracedCall call_;
  CallOperands operands_;
  bool may_save_tensors_ = false;
  /// The results of the operators inside this one.
  std::map<WeakStorage, c10::ScalarType> intermediates_;
};

LOVELY_END_DETAIL
