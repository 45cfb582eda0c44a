// What every way to a finding shares.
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
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/trace/quick.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/types/trace.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_exempt(const TraceState& state, const std::string& name) {
  const auto& names = state.options.exempt;
  const auto covers = [&](const std::string& given) {
    return name == given || name == given + '_' || name == "aten::" + given ||
           name == "aten::" + given + '_';
  };
  return run_thread().exempt_scopes > 0 || std::any_of(names.begin(), names.end(), covers);
}

/// Whether a call that has ended was exempt. `call` may be null.
inline bool was_exempt(const TraceState& state, const Call* call) {
  return call != nullptr && (call->is_exempt || is_exempt(state, call->op->name));
}

/// Without its tensors.
inline DraftCall draft_of(const CallRef& call) {
  DraftCall draft{{call->op->name, {}, {}, {}, {}}, call};
  if (call->node() != nullptr) draft.backward_node = call->node()->op->name;
  if (call->forward() != nullptr) draft.forward_op = call->forward()->op->name;
  return draft;
}

inline Summary summary_of_past(const TraceState& state, const PastOutput& output) {
  const at::Tensor t = tensor_behind(output.tensor);
  if (t.defined() && output.version && output.version == version_of(t) &&
      t.sizes() == output.shape && is_plainly_finite(t))
    return summary_in_operator(t, state.printing, false);
  Summary summary;
  summary.state = State::Readable;
  summary.shape.assign(output.shape.begin(), output.shape.end());
  summary.dtype = dtype_of(output.dtype).name;
  summary.layout = "strided";
  summary.device = "cpu";
  summary.numel = c10::multiply_integers(output.shape);
  summary.element_size = static_cast<int>(c10::elementSize(output.dtype));
  summary.nbytes = *summary.numel * summary.element_size;
  return summary;
}

inline DraftCall draft_of_past(const TraceState& state, const PastCall& past) {
  if (past.judged) return *past.judged;
  DraftCall draft = draft_of(past.source);
  RunningCall names;
  names.call = past.source;
  for (const PastOutput& output : past.outputs)
    draft.outputs.push_back({output.is_argument ? names.name_of_argument(output.operand)
                                                : names.name_of_result(output.operand),
                             summary_of_past(state, output)});
  return draft;
}

inline DraftFinding new_finding(const TraceState& state, DraftCall call, const std::string& output,
                                std::optional<std::vector<int64_t>> index) {
  DraftFinding finding;
  finding.source = std::move(call.source);
  finding.call = std::move(static_cast<TracedCall&>(call));
  finding.output = output;
  finding.index = std::move(index);
  finding.unread_outputs = state.unread_outputs;
  state.thread().history.for_each(
      [&](const PastCall& past) { finding.history.push_back(draft_of_past(state, past)); });
  return finding;
}

inline bool was_given_its_nan(const NanFinding& finding) {
  return finding.from_outside || !finding.unknown_origin.empty();
}

inline NanFinding with_sites(const TraceState& state, const DraftFinding& draft) {
  const auto placed = [&](TracedCall call, const CallRef& source) {
    if (source) call.site = site_of(*source, state.model.get());
    return call;
  };
  NanFinding finding = static_cast<const NanFinding&>(draft);
  finding.options = state.printing;
  finding.call = placed(draft.call, draft.source);
  finding.site = finding.call.site;
  for (const DraftCall& call : draft.history) finding.before.push_back(placed(call, call.source));
  for (const auto& call : draft.inf_makers) {
    TracedCall& slot = finding.inf_source ? finding.other_inf_sources.emplace_back()
                                          : finding.inf_source.emplace();
    slot = placed(*call, call->source);
  }
  return finding;
}

inline void publish(TraceState& state, const DraftFinding& draft) {
  if (state.done) return;
  const auto finding = std::make_shared<const NanFinding>(with_sites(state, draft));
  {
    const TracerLock lock(&state);
    if (state.done.exchange(true)) return;
    state.finding = finding;
  }
  if (state.options.on_finding) state.options.on_finding(*finding);
}

/// How the tracer could have missed the making of a NaN; "" if it could not.
inline std::string blind_spot(const TraceState& state) {
  if (state.has_rested) return "it may have been made before reset()";
  if (state.unread_outputs > 0) return "an output that could not be read may have had it";
  return state.saw_collective ? "it may have come from another process" : "";
}

inline void count_unread(TraceState& state, const std::string& op, const Summary& summary) {
  const std::string what = "an output of " + op + " could not be read (" + summary.reason + ')';
  {
    const TracerLock lock(&state);
    if (state.unread_outputs++ > 0) return;
    state.first_unread = what;
  }
  LOVELY_WARN("lovely::NanTracer: ", what,
              ", so a NaN may go unseen; unread_outputs() counts them");
}

LOVELY_END_DETAIL
