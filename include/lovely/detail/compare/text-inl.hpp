// Comparisons as text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

/// With enough digits to tell two neighbours of this dtype apart.
inline std::string value_text(const Value& value, const Summary& owner) {
  const auto part = [&](Number x) {
    const Dtype* dtype = dtype_named(owner.dtype);
    const bool narrow = (dtype == nullptr || dtype->scalar != Scalar::F64) &&
                        x.kind() == Number::Kind::Float && is_finite(x.as<double>());
    return narrow ? fmt::format("{}", x.as<float>()) : exact_text(x);
  };
  if (!value.imag) return part(value.real);
  return part(value.real) + (has_sign(*value.imag) ? "" : "+") + part(Number(*value.imag)) + 'j';
}

inline std::string verdict(const Report& report, const Comparison& result) {
  std::string text = result ? "close" : report.writer().alert("not close");
  if (!result.problem.empty()) text += ": " + report.name(result.problem);
  if (result.compared == 0) return text;
  return text + fmt::format("{} {} of {} differ ({}) at rtol={}, atol={}",
                            result.problem.empty() ? ":" : ";", result.mismatches, result.compared,
                            share_text(result.mismatches, result.compared), result.rtol,
                            result.atol);
}

inline void add_details(Report& report, const Comparison& result) {
  if (result.is_plain_value) return;
  const auto add_worst = [&](const char* kind, const std::optional<Comparison::Difference>& worst) {
    if (!worst) return;
    report.add(fmt::format("  worst {} error {} at {}: {}, expected {}", kind,
                           decimal_text(worst->error, 3, true), shape_text(worst->index),
                           value_text(worst->actual, result.actual),
                           value_text(worst->expected, result.expected)));
  };
  add_worst("absolute", result.worst_absolute);
  add_worst("relative", result.worst_relative);
  if (result.worst_absolute && result.relative_l2) {
    report.add(
        "  relative L2 error " + decimal_text(*result.relative_l2, 3, true) +
        (result.nan_mismatches + result.inf_mismatches > 0 ? ", over the finite pairs" : ""));
  }
  if (result.nan_mismatches > 0) report.add("  NaN in " + counted(result.nan_mismatches, "pair"));
  if (result.inf_mismatches > 0) report.add("  Inf in " + counted(result.inf_mismatches, "pair"));
  if (!result.hint.empty()) report.add("  hint: " + report.name(result.hint));
  report.add("  actual    " + report.line(result.actual));
  report.add("  expected  " + report.line(result.expected));
}

inline std::string comparison_text(const Comparison& result) {
  Report report(result.options);
  report.add(verdict(report, result));
  add_details(report, result);
  return report.text();
}

inline std::string comparison_text(const ContainerComparison& result) {
  constexpr size_t kMostKeys = 10;
  Report report(result.options);
  for (size_t i = 0; i < std::min(result.differing.size(), kMostKeys); ++i) {
    report.add(report.path(result.differing[i].name) + ": " + verdict(report, result.differing[i]));
    if (i == 0) add_details(report, result.differing[i]);
    if (i > 0 && !result.differing[i].hint.empty())
      report.add("  hint: " + report.name(result.differing[i].hint));
  }
  if (result.differing.size() > kMostKeys)
    report.add(fmt::format("... and {} more", result.differing.size() - kMostKeys));
  const auto add_list = [&](const char* label, const auto& items, auto to_text) {
    if (!items.empty()) report.add(report.writer().alert(label) + ": " + first_few(items, to_text));
  };
  const auto path = [&](const std::string& key) { return report.path(key); };
  add_list("missing", result.missing, path);
  add_list("extra", result.extra, path);
  add_list("not compared", result.not_compared,
           [&](const Skipped& item) { return report.skipped(item); });
  if (!result.hint.empty()) report.add("hint: " + report.name(result.hint));
  add_list("unchecked, unless named in Tolerance::ignore", result.unchecked, path);
  const int64_t values =
      std::count_if(result.differing.begin(), result.differing.end(),
                    [](const Comparison& entry) { return entry.is_plain_value; });
  std::string tensors =
      result.problem.empty()
          ? fmt::format("{} of {} differ", static_cast<int64_t>(result.differing.size()) - values,
                        counted(result.compared, "tensor"))
          : report.name(result.problem);
  if (result.compared_values > 0)
    tensors += fmt::format(", {} of {}", values, counted(result.compared_values, "other value"));
  report.add(fmt::format("{}: {}, {} missing, {} extra{}", result ? "close" : "not close", tensors,
                         result.missing.size(), result.extra.size(),
                         result.not_compared.empty()
                             ? ""
                             : fmt::format(", {} not compared", result.not_compared.size())));
  return report.text();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Comparison& comparison) {
  return detail::comparison_text(comparison);
}

LOVELY_API std::string to_string(const ContainerComparison& comparison) {
  return detail::comparison_text(comparison);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Comparison& comparison) {
  return detail::write_colored(stream, comparison);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const ContainerComparison& comparison) {
  return detail::write_colored(stream, comparison);
}

}  // namespace lovely
