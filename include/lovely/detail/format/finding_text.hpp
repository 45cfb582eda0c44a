// A tracer's finding as text and as JSON. Included by trace.hpp, after its types.
#pragma once

#include <string>

#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/summary_json.hpp"

LOVELY_BEGIN_DETAIL

inline std::string call_name(const Report& report, const TracedCall& call) {
  if (call.backward_node.empty()) return report.name(call.op);
  const std::string forward = call.forward_op.empty() ? "" : ", the backward of " + call.forward_op;
  return report.name(call.backward_node + " (" + call.op + forward + ')');
}

inline std::string finding_text(const NanFinding& finding) {
  Report report(finding.options);
  const std::string what = report.writer().alert(finding.is_inf ? "Inf" : "NaN");
  report.add(what + (finding.from_outside ? " entered from outside, first seen by " : " made by ") +
             call_name(report, finding.call) + ", in " + report.name(finding.output) +
             (finding.index ? " at " + shape_text(*finding.index) : ""));
  // A _foreach_ call can have hundreds; the bad ones, and those in the same place of their lists,
  // matter.
  const std::string place =
      finding.output.substr(std::min(finding.output.find('['), finding.output.size()));
  const auto add_arguments = [&](const char* side, const std::vector<TracedCall::Argument>& all) {
    int64_t hidden = 0;
    for (const TracedCall::Argument& it : all) {
      const bool bad =
          it.summary.stats && it.summary.stats->finite != value_count(*it.summary.stats);
      if (all.size() > 8 && !bad && (place.empty() || it.name.find(place) == std::string::npos)) {
        ++hidden;
      } else {
        report.add(
            fmt::format("  {:<7}{}: {}", side, report.name(it.name), report.line(it.summary)));
      }
    }
    if (hidden > 0) report.add("  and " + counted(hidden, std::string("finite ") + side));
  };
  add_arguments("input", finding.call.inputs);
  add_arguments("output", finding.call.outputs);
  const auto brief = [&](const TracedCall& call) {
    return "  " + call_name(report, call) +
           (call.outputs.empty() ? "" : " -> " + report.line(call.outputs[0].summary));
  };
  if (finding.inf_source)
    report.add("The Inf in its input was made by:\n" + brief(*finding.inf_source));
  if (!finding.before.empty())
    report.add("Before it, oldest first:\n" + join(finding.before, "\n", brief));
  return report.text();
}

inline Json call_json(const TracedCall& call) {
  const auto argument = [](const TracedCall::Argument& it) {
    return Json::object({{"name", it.name}, {"summary", json(it.summary)}});
  };
  return Json::object({
      {"op", call.op},
      {"backward_node", string_or_null(call.backward_node)},
      {"forward_op", string_or_null(call.forward_op)},
      {"inputs", Json::array(call.inputs, argument)},
      {"outputs", Json::array(call.outputs, argument)},
  });
}

inline Json finding_json(const NanFinding& finding) {
  return Json::object({
      {"version", kJsonVersion},
      {"is_inf", finding.is_inf},
      {"from_outside", finding.from_outside},
      {"call", call_json(finding.call)},
      {"output", finding.output},
      {"index", finding.index ? Json::array(*finding.index) : Json()},
      {"inf_source", finding.inf_source ? call_json(*finding.inf_source) : Json()},
      {"before", Json::array(finding.before, call_json)},
  });
}

LOVELY_END_DETAIL
