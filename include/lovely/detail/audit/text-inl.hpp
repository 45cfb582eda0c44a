// An AuditReport as text.
#pragma once

#include <ostream>
#include <string>

#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/audit.hpp"

LOVELY_BEGIN_DETAIL

inline void add_audit_finding(Report& report, const AuditFinding& finding) {
  report.add(report.writer().alert(report.name(finding.message)) +
             report.name(site_clause(finding.site)));
  if (!finding.names.empty())
    report.add("  " + first_few(finding.names,
                                [&](const std::string& name) { return report.name(name); }));
  if (finding.source)
    report.add("  made" + report.name(finding.source->module.empty()
                                          ? site_clause(*finding.source)
                                          : site_clause(*finding.source).substr(1)));
  report.add("  " + report.name(finding.advice));
}

inline std::string audit_text(const AuditReport& audit) {
  Report report(audit.options);
  std::string verdict = audit.findings.empty()
                            ? "no findings"
                            : counted(static_cast<int64_t>(audit.findings.size()), "finding");
  verdict += " in " + counted(audit.steps, "step");
  if (audit.excused > 0) verdict += ", and " + std::to_string(audit.excused) + " excused";
  report.add(audit.findings.empty() && !audit
                 ? report.writer().alert(verdict + ", but not all was checked")
                 : verdict);
  LineAdvice advice;
  for (const AuditFinding& finding : audit.findings) {
    add_audit_finding(report, finding);
    advice.note(finding.site);
  }
  for (const Skipped& item : audit.unchecked)
    report.add(report.writer().alert("not checked: ") + report.skipped(item));
  advice.add_to(report);
  return report.text();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const AuditFinding& finding) {
  const Options plain;
  detail::Report report(plain);
  detail::add_audit_finding(report, finding);
  return report.text();
}

LOVELY_API std::string to_string(const AuditReport& report) { return detail::audit_text(report); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const AuditReport& report) {
  return detail::write_colored(stream, report);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const AuditFinding& finding) {
  return detail::write_text(stream, to_string(finding));
}

}  // namespace lovely
