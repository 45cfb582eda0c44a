// Summaries for logs and other programs.
#pragma once

#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/summary.hpp"

namespace lovely {

/// One strict JSON object on one line. Numbers round-trip; what does not exist is null.
[[nodiscard]] LOVELY_API std::string to_json(const Summary& summary);

/// The object that stands under a summary's "stats" key.
[[nodiscard]] LOVELY_API std::string to_json(const Stats& stats);

/// `to_json` as a formatter: `options.formatter = lovely::JsonFormatter{};`
struct JsonFormatter {
  /// The same as `to_json(summary)`.
  std::string operator()(const Summary& summary) const { return to_json(summary); }
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/json-inl.hpp"
#endif
