// Sites in the text and the JSON of reports.
#pragma once

#include <algorithm>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/types/site.hpp"

LOVELY_BEGIN_DETAIL

/// "net.cpp:42", or else "Net::forward (train+0x1f3a)", or else "".
inline std::string code_text(const Site& site) {
  return to_string(
      Site{"", site.file, site.line, site.function, false, "", site.binary, site.offset});
}

/// "blocks.13.fc", "after blocks.13.fc", "attention, after blocks.13.fc" or "".
inline std::string module_text(const Site& site) {
  return to_string(Site{site.module, "", 0, "", site.is_after, site.last_module});
}

/// What follows the name of a call in a sentence, as ", in fc at net.cpp:42" does.
inline std::string site_clause(const Site& site) {
  const std::string text = to_string(site);
  if (text.empty()) return "";
  return (site.module.empty() ? " at " : site.is_after ? ", " : ", in ") + text;
}

/// A line for each of the first few callers.
inline void add_callers(Report& report, const Site& site) {
  const size_t shown = std::min<size_t>(site.callers.size(), 6);
  for (size_t i = 0; i < shown; ++i) {
    const Site& caller = site.callers[i];
    const bool is_named = caller.line > 0 && !caller.function.empty();
    report.add(report.writer().muted(
        "  called from " +
        report.name((is_named ? shortened(caller.function, 60, false) + " at " : "") +
                    code_text(caller))));
  }
  if (const size_t rest = site.callers.size() - shown; rest > 0)
    report.add(
        report.writer().muted("  and " + counted(static_cast<int64_t>(rest), "more caller")));
}

/// Says at the end of a report, once, why a site in it has no line.
class LineAdvice {
 public:
  void note(const Site& site) {
    if (advice_.empty()) advice_ = site.why_no_line;
  }
  void add_to(Report& report) const {
    if (!advice_.empty())
      report.add(report.writer().muted("No source line: " + report.name(advice_) + '.'));
  }

 private:
  std::string advice_;
};

inline Json site_json(const Site& site) { return Json::verbatim(to_json(site)); }

LOVELY_END_DETAIL
