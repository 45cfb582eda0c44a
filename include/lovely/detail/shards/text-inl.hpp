// What a ShardSummary adds to the line.
#pragma once

#include <fmt/format.h>

#include <ostream>
#include <string>
#include <utility>

#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/format/ansi.hpp"
#include "lovely/format/json.hpp"
#include "lovely/format/output.hpp"
#include "lovely/types/shards.hpp"

LOVELY_BEGIN_DETAIL

inline std::string bad_ranks_text(const ShardSummary& summary) {
  std::string text;
  if (summary.options.formatter && !summary.options.formatter.target<AnsiFormatter>()) return text;
  for (const auto& [name, ranks] :
       {std::pair{"Inf", &summary.inf_ranks}, std::pair{"NaN", &summary.nan_ranks}}) {
    if (ranks->empty()) continue;
    text += fmt::format(" ({} on rank{} {})", name, ranks->size() > 1 ? "s" : "",
                        join(*ranks, ", ", [](int rank) { return std::to_string(rank); }));
  }
  return text;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const ShardSummary& summary) {
  if (summary.options.formatter.target<JsonFormatter>() != nullptr) return to_json(summary);
  return to_string(static_cast<const Summary&>(summary)) + detail::bad_ranks_text(summary);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const ShardSummary& summary) {
  return detail::write_colored(stream, summary);
}

}  // namespace lovely
