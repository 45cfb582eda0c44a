// The JSON of what lovely/types/shards.hpp declares. Users store it: keys may only be added.
#pragma once

#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/format/json.hpp"
#include "lovely/types/shards.hpp"

LOVELY_BEGIN_DETAIL

inline std::string shards_json(const ShardSummary& summary) {
  const Json ranks = Json::object({{"ranks", summary.ranks},
                                   {"nan_ranks", Json::array(summary.nan_ranks)},
                                   {"inf_ranks", Json::array(summary.inf_ranks)}});
  std::string text = to_json(static_cast<const Summary&>(summary));
  return text.replace(text.size() - 1, 1, ',' + ranks.text.substr(1));
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const ShardSummary& summary) { return detail::shards_json(summary); }

}  // namespace lovely
