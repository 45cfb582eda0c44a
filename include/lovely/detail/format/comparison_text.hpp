// Comparisons as text and as JSON. Included by compare.hpp, after its types.
#pragma once

#include <string>

#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/summary_json.hpp"

LOVELY_BEGIN_DETAIL

/// With enough digits to tell two neighbours of this dtype apart.
inline std::string value_text(const Value& value, const Summary& owner) {
  const auto part = [&](Number x) {
    const bool narrow = owner.dtype != "float64" && owner.dtype != "complex128" &&
                        x.kind() == Number::Kind::Float && is_finite(x.as<double>());
    return narrow ? fmt::format("{}", x.as<float>()) : exact_text(x);
  };
  if (!value.imag) return part(value.real);
  return part(value.real) + (has_sign(*value.imag) ? "" : "+") + part(Number(*value.imag)) + 'j';
}

inline std::string verdict(const Report& report, const Comparison& it) {
  std::string text = it ? "close" : report.writer().alert("not close");
  if (!it.problem.empty()) text += ": " + report.name(it.problem);
  if (it.compared == 0) return text;
  const double share = 100 * static_cast<double>(it.mismatches) / static_cast<double>(it.compared);
  return text + fmt::format("{} {} of {} differ ({:.3g}%) at rtol={}, atol={}",
                            it.problem.empty() ? ":" : ";", it.mismatches, it.compared, share,
                            it.rtol, it.atol);
}

inline void add_details(Report& report, const Comparison& it) {
  const auto add_worst = [&](const char* kind, const std::optional<Comparison::Difference>& worst) {
    if (!worst) return;
    report.add(fmt::format("  worst {} error {} at {}: {}, expected {}", kind,
                           decimal_text(worst->error, 3, true), shape_text(worst->index),
                           value_text(worst->actual, it.actual),
                           value_text(worst->expected, it.expected)));
  };
  add_worst("absolute", it.worst_absolute);
  add_worst("relative", it.worst_relative);
  if (it.nan_mismatches > 0) report.add("  NaN in " + counted(it.nan_mismatches, "pair"));
  if (it.inf_mismatches > 0) report.add("  Inf in " + counted(it.inf_mismatches, "pair"));
  report.add("  actual    " + report.line(it.actual));
  report.add("  expected  " + report.line(it.expected));
}

inline std::string comparison_text(const Comparison& it) {
  Report report(it.options);
  report.add(verdict(report, it));
  add_details(report, it);
  return report.text();
}

inline std::string comparison_text(const ContainerComparison& it) {
  constexpr size_t kMostKeys = 10;
  Report report(it.options);
  const auto key_name = [&](const std::string& key) {
    return key.empty() ? "(the value)" : report.name(key);
  };
  for (size_t i = 0; i < std::min(it.differing.size(), kMostKeys); ++i) {
    report.add(key_name(it.differing[i].name) + ": " + verdict(report, it.differing[i]));
    if (i == 0) add_details(report, it.differing[i]);
  }
  if (it.differing.size() > kMostKeys)
    report.add(fmt::format("... and {} more", it.differing.size() - kMostKeys));
  for (const auto& [label, keys] :
       {std::pair{"missing", &it.missing}, std::pair{"extra", &it.extra}}) {
    const size_t shown = std::min(keys->size(), kMostKeys);
    if (shown == 0) continue;
    const std::vector<std::string> first(keys->begin(),
                                         keys->begin() + static_cast<ptrdiff_t>(shown));
    report.add(report.writer().alert(label) + ": " + join(first, ", ", key_name) +
               (shown < keys->size() ? fmt::format(", and {} more", keys->size() - shown) : ""));
  }
  report.add(fmt::format("{}: {} of {} differ, {} missing, {} extra", it ? "close" : "not close",
                         it.differing.size(), counted(it.compared, "tensor"), it.missing.size(),
                         it.extra.size()));
  return report.text();
}

inline Json comparison_json(const Comparison& it) {
  const auto worst = [](const std::optional<Comparison::Difference>& at) {
    return !at ? Json()
               : Json::object({{"error", json(Value{Number(at->error)})},
                               {"index", Json::array(at->index)},
                               {"actual", json(at->actual)},
                               {"expected", json(at->expected)}});
  };
  return Json::object({
      {"version", kJsonVersion},
      {"close", static_cast<bool>(it)},
      {"name", string_or_null(it.name)},
      {"problem", string_or_null(it.problem)},
      {"rtol", it.rtol},
      {"atol", it.atol},
      {"compared", it.compared},
      {"mismatches", it.mismatches},
      {"nan_mismatches", it.nan_mismatches},
      {"inf_mismatches", it.inf_mismatches},
      {"worst_absolute", worst(it.worst_absolute)},
      {"worst_relative", worst(it.worst_relative)},
      {"actual", json(it.actual)},
      {"expected", json(it.expected)},
  });
}

inline Json comparison_json(const ContainerComparison& it) {
  return Json::object({
      {"version", kJsonVersion},
      {"close", static_cast<bool>(it)},
      {"missing", Json::array(it.missing)},
      {"extra", Json::array(it.extra)},
      {"compared", it.compared},
      {"differing",
       Json::array(it.differing, [](const Comparison& entry) { return comparison_json(entry); })},
  });
}

LOVELY_END_DETAIL
