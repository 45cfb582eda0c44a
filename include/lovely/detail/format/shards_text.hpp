// What a ShardSummary adds to the line and to JSON. Included by shards.hpp, after its types.
#pragma once

#include <string>
#include <utility>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/format/ansi.hpp"
#include "lovely/format/json.hpp"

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

inline std::string shards_json(const ShardSummary& summary) {
  const Json ranks = Json::object({{"ranks", summary.ranks},
                                   {"nan_ranks", Json::array(summary.nan_ranks)},
                                   {"inf_ranks", Json::array(summary.inf_ranks)}});
  std::string text = to_json(static_cast<const Summary&>(summary));
  return text.replace(text.size() - 1, 1, ',' + ranks.text.substr(1));
}

LOVELY_END_DETAIL
