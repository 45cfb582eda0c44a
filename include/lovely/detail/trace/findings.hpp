// What every way to a finding shares.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/types/trace.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_exempt(const TraceState& state, const std::string& name) {
  const auto& names = state.options.exempt;
  const auto covers = [&](const std::string& given) {
    return name == given || name == given + '_' || name == "aten::" + given ||
           name == "aten::" + given + '_';
  };
  return trace_thread().exempt_scopes > 0 || std::any_of(names.begin(), names.end(), covers);
}

inline NanFinding new_finding(const TraceState& state, TracedCall call, const std::string& output,
                              std::optional<std::vector<int64_t>> index) {
  NanFinding finding{false, false, std::move(call), output, std::move(index),
                     {},    {},    state.printing};
  finding.unread_outputs = state.unread_outputs;
  const ProcessLock lock;
  finding.before.assign(state.history.begin(), state.history.end());
  return finding;
}

inline bool was_given_its_nan(const NanFinding& finding) {
  return finding.from_outside || !finding.unknown_origin.empty();
}

inline void publish(TraceState& state, const NanFinding& finding) {
  auto kept = std::make_shared<const NanFinding>(finding);
  {
    const ProcessLock lock;
    if (state.done.exchange(true)) return;
    state.finding.swap(kept);
  }
  if (state.options.on_finding) state.options.on_finding(finding);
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
    const ProcessLock lock;
    if (state.unread_outputs++ > 0) return;
    state.first_unread = what;
  }
  LOVELY_WARN("lovely::NanTracer: ", what,
              ", so a NaN may go unseen; unread_outputs() counts them");
}

LOVELY_END_DETAIL
