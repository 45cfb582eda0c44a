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
  const double share =
      100 * static_cast<double>(result.mismatches) / static_cast<double>(result.compared);
  return text + fmt::format("{} {} of {} differ ({:.3g}%) at rtol={}, atol={}",
                            result.problem.empty() ? ":" : ";", result.mismatches, result.compared,
                            share, result.rtol, result.atol);
}

inline void add_details(Report& report, const Comparison& result) {
  const auto add_worst = [&](const char* kind, const std::optional<Comparison::Difference>& worst) {
    if (!worst) return;
    report.add(fmt::format("  worst {} error {} at {}: {}, expected {}", kind,
                           decimal_text(worst->error, 3, true), shape_text(worst->index),
                           value_text(worst->actual, result.actual),
                           value_text(worst->expected, result.expected)));
  };
  add_worst("absolute", result.worst_absolute);
  add_worst("relative", result.worst_relative);
  if (result.nan_mismatches > 0) report.add("  NaN in " + counted(result.nan_mismatches, "pair"));
  if (result.inf_mismatches > 0) report.add("  Inf in " + counted(result.inf_mismatches, "pair"));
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
  const auto key_name = [&](const std::string& key) {
    return key.empty() ? "(the value)" : report.name(key);
  };
  for (size_t i = 0; i < std::min(result.differing.size(), kMostKeys); ++i) {
    report.add(key_name(result.differing[i].name) + ": " + verdict(report, result.differing[i]));
    if (i == 0) add_details(report, result.differing[i]);
  }
  if (result.differing.size() > kMostKeys)
    report.add(fmt::format("... and {} more", result.differing.size() - kMostKeys));
  for (const auto& [label, keys] :
       {std::pair{"missing", &result.missing}, std::pair{"extra", &result.extra}}) {
    const size_t shown = std::min(keys->size(), kMostKeys);
    if (shown == 0) continue;
    const std::vector<std::string> first(keys->begin(),
                                         keys->begin() + static_cast<ptrdiff_t>(shown));
    report.add(report.writer().alert(label) + ": " + join(first, ", ", key_name) +
               (shown < keys->size() ? fmt::format(", and {} more", keys->size() - shown) : ""));
  }
  report.add(fmt::format("{}: {} of {} differ, {} missing, {} extra",
                         result ? "close" : "not close", result.differing.size(),
                         counted(result.compared, "tensor"), result.missing.size(),
                         result.extra.size()));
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
