// Whether two tensors, containers or modules are close, and if not, why.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/named_tensors.hpp"
#include "lovely/summarize.hpp"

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
  /// What fails whatever the values: shapes, dtypes, or a tensor that cannot be read. Else "".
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

  /// True when close.
  explicit operator bool() const { return problem.empty() && mismatches == 0; }
};

/// The result for two containers or modules.
struct ContainerComparison {
  /// Keys that only `expected` has, and keys that only `actual` has.
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  /// The count of keys that both have.
  int64_t compared = 0;
  /// Those of them that are not close, in the order of `expected`.
  std::vector<Comparison> differing;
  /// How to print it.
  Options options;

  /// True when the keys are the same and every entry is close.
  explicit operator bool() const { return missing.empty() && extra.empty() && differing.empty(); }
};

/// Compares two tensors of any kinds, on any devices. Shapes are never broadcast.
///
///     const auto result = lovely::compare(output, from_python);
///     if (!result) std::cerr << result << '\n';
///
/// Dense values stream through the host in a few MiB. Deterministic. Throws c10::Error if a
/// tolerance is negative or NaN.
LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                              const Tolerance& tolerance = {});

namespace detail {
LOVELY_API ContainerComparison compare_named(const NamedTensors& actual,
                                             const NamedTensors& expected,
                                             const Tolerance& tolerance);
}

/// Compares two modules or nested values, which may be of different types, key by key.
///
///     std::cout << lovely::compare(model, torch::pickle_load(bytes)) << '\n';
template <class Actual, class Expected,
          class = std::enable_if_t<!std::is_convertible_v<const Actual&, at::Tensor> ||
                                   !std::is_convertible_v<const Expected&, at::Tensor>>>
ContainerComparison compare(const Actual& actual, const Expected& expected,
                            const Tolerance& tolerance = {}) {
  return detail::compare_named(detail::named_tensors("compare", actual),
                               detail::named_tensors("compare", expected), tolerance);
}

/// The verdict, the worst errors and both summaries, on several lines.
LOVELY_API std::string to_string(const Comparison& comparison);
/// The first entry that differs, in full; then the others, and the missing and extra keys.
LOVELY_API std::string to_string(const ContainerComparison& comparison);

/// One strict JSON object, keyed by the names of the fields and "close".
LOVELY_API std::string to_json(const Comparison& comparison);
/// Likewise.
LOVELY_API std::string to_json(const ContainerComparison& comparison);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Comparison& comparison);
/// Likewise.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const ContainerComparison& comparison);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::Comparison> : lovely::detail::FormatsAsString<lovely::Comparison> {};
template <>
struct fmt::formatter<lovely::ContainerComparison>
    : lovely::detail::FormatsAsString<lovely::ContainerComparison> {};

#if LOVELY_DEFINITIONS
#include <map>

#include "lovely/detail/compare.hpp"
#include "lovely/detail/format/comparison_text.hpp"

namespace lovely {

LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                              const Tolerance& tolerance) {
  detail::check_tolerance(tolerance);
  Comparison result = detail::compare_values(actual, expected, tolerance);
  result.options = default_options();
  result.actual = summarize(actual);
  result.expected = summarize(expected);
  return result;
}

LOVELY_API ContainerComparison detail::compare_named(const NamedTensors& actual,
                                                     const NamedTensors& expected,
                                                     const Tolerance& tolerance) {
  check_tolerance(tolerance);
  ContainerComparison result;
  result.options = default_options();
  std::multimap<std::string, at::Tensor> unmatched(actual.begin(), actual.end());
  for (const auto& [name, wanted] : expected) {
    const auto found = unmatched.lower_bound(name);
    if (found == unmatched.end() || found->first != name) {
      result.missing.push_back(name);
      continue;
    }
    ++result.compared;
    if (Comparison entry = compare_values(found->second, wanted, tolerance); !entry) {
      entry.name = name;
      entry.options = result.options;
      entry.actual = summarize(found->second);
      entry.expected = summarize(wanted);
      result.differing.push_back(std::move(entry));
    }
    unmatched.erase(found);
  }
  for (const auto& entry : unmatched) result.extra.push_back(entry.first);
  return result;
}

LOVELY_API std::string to_string(const Comparison& comparison) {
  return detail::comparison_text(comparison);
}

LOVELY_API std::string to_string(const ContainerComparison& comparison) {
  return detail::comparison_text(comparison);
}

LOVELY_API std::string to_json(const Comparison& comparison) {
  return detail::comparison_json(comparison).text;
}

LOVELY_API std::string to_json(const ContainerComparison& comparison) {
  return detail::comparison_json(comparison).text;
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Comparison& comparison) {
  return detail::write_colored(stream, comparison);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const ContainerComparison& comparison) {
  return detail::write_colored(stream, comparison);
}

}  // namespace lovely
#endif
