// The settings and the results of `compare`. Includes no LibTorch header.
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
#include "lovely/types/skipped.hpp"

namespace lovely {

/// Values are close if |actual - expected| <= atol + rtol × |expected|.
struct Tolerance {
  /// Unset: by dtype, as in `torch.testing.assert_close`; 0 for integers.
  std::optional<double> rtol = std::nullopt;
  std::optional<double> atol = std::nullopt;
  /// Whether NaN is close to NaN.
  bool equal_nan = false;
  /// Whether different dtypes are a failure in themselves.
  bool check_dtype = true;
  /// Keys that only `expected` has, or only `actual`, are listed as not compared instead of
  /// failing.
  bool ignore_missing = false;
  bool ignore_extra = false;
  /// Keys that are listed as not compared, with all that lies under them. This also
  /// excuses what cannot be looked into.
  std::vector<std::string> ignore = {};
};

/// The result for two tensors.
struct Comparison {
  struct Difference {
    double error = 0;
    /// For a nested or float4 tensor, one row-major index.
    std::vector<int64_t> index;
    Value actual;
    Value expected;
  };

  /// Its key, in a ContainerComparison.
  std::string name;
  /// What fails whatever the values: shapes, dtypes, or a tensor without values. Else "".
  std::string problem;
  double rtol = 0;
  double atol = 0;
  int64_t compared = 0;
  int64_t mismatches = 0;
  /// The mismatches in which a NaN, or else an Inf, takes part.
  int64_t nan_mismatches = 0;
  int64_t inf_mismatches = 0;
  /// Among the finite mismatches; if there are none, among all finite values that differ.
  std::optional<Difference> worst_absolute;
  std::optional<Difference> worst_relative;
  Summary actual;
  Summary expected;
  /// How to print it.
  Options options;
  /// ‖actual - expected‖ / ‖expected‖ over the pairs in which both are finite; 0 if none differs.
  /// Empty if no values were compared.
  std::optional<double> relative_l2 = std::nullopt;
  /// A likely cause that the values suggest, or "".
  std::string hint = {};
  /// In a ContainerComparison: it is about a number or a string, and only `problem` says more.
  bool is_plain_value = false;

  /// True when close.
  explicit operator bool() const { return problem.empty() && mismatches == 0; }
};

/// The result for two containers or modules.
struct ContainerComparison {
  /// Keys that only `expected` has, and keys that only `actual` has.
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  /// The count of tensors that both have, less those in `not_compared`.
  int64_t compared = 0;
  /// The tensors and then the plain values that are not close, in the order of `expected`.
  std::vector<Comparison> differing;
  /// How to print it.
  Options options;
  /// What could not be looked into, what was ignored, and plain values that only one side has.
  std::vector<Skipped> not_compared = {};
  /// Says that no tensor was compared, though there was something to compare. Else "".
  std::string problem = {};
  /// A likely cause that the keys suggest, or "".
  std::string hint = {};

  /// The count of numbers and strings that both have.
  int64_t compared_values = 0;
  /// The names in `not_compared` that could hide a difference, and were not ignored.
  std::vector<std::string> unchecked = {};

  /// True when all was checked, the keys are the same, and every entry is close.
  explicit operator bool() const {
    return problem.empty() && missing.empty() && extra.empty() && differing.empty() &&
           unchecked.empty();
  }
};

/// The verdict, the worst errors and both summaries, on several lines.
[[nodiscard]] LOVELY_API std::string to_string(const Comparison& comparison);
/// The first entry that differs, in full; then the others, and the missing and extra keys.
[[nodiscard]] LOVELY_API std::string to_string(const ContainerComparison& comparison);

/// One strict JSON object, keyed by the names of the fields and "close".
[[nodiscard]] LOVELY_API std::string to_json(const Comparison& comparison);
/// One such object, with one for each entry that differs.
[[nodiscard]] LOVELY_API std::string to_json(const ContainerComparison& comparison);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Comparison& comparison);
/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const ContainerComparison& comparison);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Comparison)
LOVELY_FORMAT_AS_STRING(lovely::ContainerComparison)

#if LOVELY_DEFINITIONS
#include "lovely/detail/compare/json-inl.hpp"
#include "lovely/detail/compare/text-inl.hpp"
#endif
