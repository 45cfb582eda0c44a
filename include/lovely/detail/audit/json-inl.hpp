// The JSON of what lovely/types/audit.hpp declares. Users store it: keys may only be added.
#pragma once

#include <array>
#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/audit.hpp"

LOVELY_BEGIN_DETAIL

inline Json audit_finding_json(const AuditFinding& finding) {
  constexpr std::array kKinds{
      "unregistered",         "not_in_optimizer",      "not_in_model",
      "gradients_carry_over", "step_without_backward", "backward_without_step",
      "no_gradient",          "trains_in_eval_mode",   "evaluates_in_training_mode",
      "loss_broadcasts",      "wrong_loss_input",      "graph_kept"};
  return Json::object({{"kind", kKinds[static_cast<size_t>(finding.kind)]},
                       {"message", finding.message},
                       {"advice", finding.advice},
                       {"site", site_json(finding.site)},
                       {"names", Json::array(finding.names)},
                       {"source", finding.source ? site_json(*finding.source) : Json()}});
}

inline Json audit_json(const AuditReport& report) {
  return Json::object({{"version", kJsonVersion},
                       {"is_clean", static_cast<bool>(report)},
                       {"findings", Json::array(report.findings, audit_finding_json)},
                       {"unchecked", json(report.unchecked)},
                       {"steps", report.steps},
                       {"excused", report.excused}});
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const AuditReport& report) {
  return detail::audit_json(report).text;
}

}  // namespace lovely
