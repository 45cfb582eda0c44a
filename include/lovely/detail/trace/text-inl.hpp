// A tracer's finding as text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/trace.hpp"

LOVELY_BEGIN_DETAIL

inline std::string call_name(const TracedCall& call) {
  if (call.backward_node.empty()) return call.op;
  if (call.is_custom) return "the backward of " + call.op;
  return call.backward_node +
         (call.forward_op.empty() ? "" : ", the backward of " + call.forward_op);
}

/// One line for a call that led to the finding.
inline std::string brief_call(const Report& report, const TracedCall& call) {
  const std::string name =
      call.backward_node.empty() ? call.op : call.op + " in " + call_name(call);
  // An address would only be in the way here.
  Site site = call.site;
  if (site.line == 0) site.function = site.binary = "";
  return "  " + report.name(name + site_clause(site)) +
         (call.outputs.empty() ? "" : " -> " + report.line(call.outputs[0].summary));
}

/// Names the model's tensor that was written, or that brought a NaN or an Inf, or else all that
/// took part.
inline std::string parameter_text(const NanFinding& finding) {
  const auto item_of = [](const std::string& name) {
    return name.substr(std::min(name.find('['), name.size()));
  };
  for (const TracedCall::Argument& output : finding.call.outputs) {
    if (output.name == finding.output && !output.parameter.empty())
      return ", which is " + output.parameter;
  }
  const bool is_foreach = finding.call.op.find("_foreach_") != std::string::npos;
  std::vector<std::string> innocent;
  for (const TracedCall::Argument& input : finding.call.inputs) {
    if (input.parameter.empty() || (is_foreach && item_of(input.name) != item_of(finding.output)))
      continue;
    if (has_nan_or_inf(input.summary)) return ", from " + input.parameter;
    innocent.push_back(input.parameter);
  }
  return innocent.empty()
             ? ""
             : ", with " + first_few(innocent, [](const std::string& name) { return name; });
}

inline std::string finding_text(const NanFinding& finding) {
  const Options options = with_counts(finding.options);
  Report report(options);
  const std::string what = report.writer().alert(finding.is_inf ? "Inf" : "NaN");
  const char* how = finding.is_raw_write             ? " written through a pointer, after "
                    : finding.from_outside           ? " entered from outside, first seen by "
                    : finding.unknown_origin.empty() ? " made by "
                                                     : " of unknown origin, first seen by ";
  const TracedCall& culprit = finding.call;
  const bool is_in_node = !culprit.backward_node.empty() && !culprit.is_custom;
  report.add(what + how + report.name(call_name(culprit) + site_clause(finding.site)));
  add_callers(report, finding.site);
  report.add("  first in " + report.name(finding.output + (is_in_node ? " of " + culprit.op : "")) +
             (finding.index ? " at " + shape_text(*finding.index) : "") +
             report.name(parameter_text(finding)));
  // A _foreach_ call can have hundreds of tensors. Only the bad ones show then, and those at the
  // same place in the other lists.
  const std::string place =
      finding.output.substr(std::min(finding.output.find('['), finding.output.size()));
  const auto add_arguments = [&](const char* side, const std::vector<TracedCall::Argument>& all) {
    int64_t hidden = 0;
    for (const TracedCall::Argument& argument : all) {
      const bool bad = has_nan_or_inf(argument.summary);
      if (all.size() > 8 && !bad &&
          (place.empty() || argument.name.find(place) == std::string::npos)) {
        ++hidden;
      } else {
        report.add(fmt::format(
            "  {:<7}{}: {}", side,
            report.name(argument.name +
                        (argument.parameter.empty() ? "" : " (" + argument.parameter + ')')),
            report.line(argument.summary)));
      }
    }
    if (hidden > 0) report.add("  and " + counted(hidden, std::string("finite ") + side));
  };
  add_arguments("input", finding.call.inputs);
  add_arguments("output", finding.call.outputs);
  const auto brief = [&](const TracedCall& call) { return brief_call(report, call); };
  if (finding.is_borrowed) {
    report.add(
        "It comes from borrowed memory, as with from_blob, which its owner may have changed or "
        "freed.");
  } else if (finding.from_outside && !finding.is_raw_write) {
    report.add("It does not come from borrowed memory.");
  }
  if (finding.call.is_custom && finding.call.backward_node.empty() && !finding.from_outside)
    report.add("An input may already have held a NaN, if no operator had read that input.");
  if (!finding.unknown_origin.empty())
    report.add("An input held it already, and " + report.name(finding.unknown_origin) + '.');
  if (finding.unread_outputs > 0)
    report.add(
        report.writer().alert(counted(finding.unread_outputs, "output") + " could not be read."));
  if (finding.inf_source)
    report.add("The Inf in its input was made by:\n" + brief(*finding.inf_source));
  if (!finding.other_inf_sources.empty())
    report.add("Or by:\n" + join(finding.other_inf_sources, "\n", brief));
  if (!finding.before.empty())
    report.add("Before it, oldest first:\n" + join(finding.before, "\n", brief));
  LineAdvice advice;
  advice.note(finding.site);
  advice.add_to(report);
  return report.text();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const NanFinding& finding) {
  return detail::finding_text(finding);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const NanFinding& finding) {
  return detail::write_colored(stream, finding);
}

}  // namespace lovely
