// The settings and the report of a search for the first departing layer. Includes no LibTorch
// header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/site.hpp"
#include "lovely/types/skipped.hpp"

namespace lovely {

/// How large an error is a departure. Errors are relative: ‖actual - expected‖ / ‖expected‖.
struct DivergenceOptions {
  /// One limit for every layer. Unset: by the dtype and the layers before.
  std::optional<double> threshold = std::nullopt;
  /// Without a threshold, how many times the noise so far an error may be. Unset: 4 for dtypes of
  /// 16 bits or fewer, and else 16.
  std::optional<double> jump = std::nullopt;
  /// For `divergence` of two collections, these mean what they do in a Tolerance.
  bool ignore_missing = false;
  bool ignore_extra = false;
  std::vector<std::string> ignore = {};
  /// Nothing may differ by a bit. A DivergenceTracer then needs a reference that a Recorder wrote,
  /// and names the first operator that differs.
  bool exact = false;
};

/// Where a run first departs from its reference. It holds no tensor.
struct Divergence {
  enum class Status { Matches, NotSeen, Departs };

  /// A part of a tensor, with its own relative error and limit.
  struct Part {
    /// Such as "row 511", "column 5", "index 2 of axis 1" or "what it adds to layers.2".
    std::string name;
    double error = 0;
    double limit = 0;
  };

  /// One tensor of the reference.
  struct Row {
    std::string name;
    Status status = Status::NotSeen;
    /// That of its counterpart; infinite if a NaN or an Inf differs. Empty if it has none.
    std::optional<double> error = std::nullopt;
    /// The error comes from a sample of the values, which is never enough for a match.
    bool is_estimate = false;
    /// The largest error that would have matched.
    double limit = 0;
    /// The operator that made the counterpart, or "".
    std::string op = {};
    /// How the counterpart differs harmlessly, or "".
    std::string note = {};
    /// The pass of the port, from 1; 0 in a comparison by key.
    int64_t pass = 0;
    /// If it departs, the part that is to blame, where one stands out.
    std::optional<Part> worst = std::nullopt;
  };

  /// The name of the first tensor that departs, and of the last one before it that matches.
  std::optional<std::string> first;
  std::optional<std::string> last_good;
  /// The first is an input of the model.
  bool is_input = false;
  /// The operators that ran after the last good tensor, up to the departing one, without the views;
  /// at most 64.
  std::vector<std::string> operators;
  /// The counterpart of the first, if it has one, and the first itself.
  std::optional<Summary> actual;
  std::optional<Summary> expected;
  /// Likely causes that the values suggest.
  std::vector<std::string> hints;
  /// The largest limit under which a tensor before the first matched. A smaller bug can go unseen.
  double could_hide = 0;
  /// In the order in which they were judged.
  std::vector<Row> rows;
  /// Why there is no verdict, as when nothing ran. Else "".
  std::string problem;
  /// What could not be read or looked into.
  std::vector<Skipped> not_compared;
  /// How to print it.
  Options options;
  /// Where the counterpart of the first was made.
  Site site = {};
  /// One for each of `operators`.
  std::vector<Site> operator_sites = {};
  /// The pass in which the first lies, from 1, and how many there are.
  int64_t pass = 0;
  int64_t passes = 0;
  /// In the exact mode, `first` is an operator and no row.
  bool is_operator = false;
  /// The `problem` is that noise could hide a wholly wrong layer.
  bool cannot_tell = false;

  /// True when layers matched and none departs.
  explicit operator bool() const { return !first && problem.empty(); }
};

/// The verdict, and then a row for each tensor with its error on a logarithmic bar.
[[nodiscard]] LOVELY_API std::string to_string(const Divergence& divergence);

/// One strict JSON object, keyed by the names of the fields and "matches".
[[nodiscard]] LOVELY_API std::string to_json(const Divergence& divergence);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Divergence& divergence);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Divergence)

#if LOVELY_DEFINITIONS
#include "lovely/detail/divergence/json-inl.hpp"
#include "lovely/detail/divergence/text-inl.hpp"
#endif
