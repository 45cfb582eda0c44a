// The result of `summarize_shards`. Includes no LibTorch header.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/summary.hpp"

namespace lovely {

/// The summary of all the shards together, and where its bad values are.
struct ShardSummary : Summary {
  int ranks = 0;
  std::vector<int> nan_ranks;
  std::vector<int> inf_ranks;
};

/// The line, and then for instance "(NaN on ranks 1, 3)".
[[nodiscard]] LOVELY_API std::string to_string(const ShardSummary& summary);

/// The JSON of a summary, with the keys "ranks", "nan_ranks" and "inf_ranks" too.
[[nodiscard]] LOVELY_API std::string to_json(const ShardSummary& summary);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const ShardSummary& summary);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::ShardSummary)

#if LOVELY_DEFINITIONS
#include "lovely/detail/shards/json-inl.hpp"
#include "lovely/detail/shards/text-inl.hpp"
#endif
