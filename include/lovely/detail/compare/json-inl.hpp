// The JSON of what lovely/types/compare.hpp declares. Users store it: keys may only be added.
#pragma once

#include <optional>
#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

inline Json comparison_json(const Comparison& result) {
  const auto worst = [](const std::optional<Comparison::Difference>& difference) {
    return !difference ? Json()
                       : Json::object({{"error", json(Value{Number(difference->error)})},
                                       {"index", Json::array(difference->index)},
                                       {"actual", json(difference->actual)},
                                       {"expected", json(difference->expected)}});
  };
  return Json::object({
      {"version", kJsonVersion},
      {"close", static_cast<bool>(result)},
      {"name", string_or_null(result.name)},
      {"problem", string_or_null(result.problem)},
      {"rtol", result.rtol},
      {"atol", result.atol},
      {"compared", result.compared},
      {"mismatches", result.mismatches},
      {"nan_mismatches", result.nan_mismatches},
      {"inf_mismatches", result.inf_mismatches},
      {"worst_absolute", worst(result.worst_absolute)},
      {"worst_relative", worst(result.worst_relative)},
      {"actual", json(result.actual)},
      {"expected", json(result.expected)},
      {"relative_l2", result.relative_l2 ? json(Value{Number(*result.relative_l2)}) : Json()},
      {"hint", string_or_null(result.hint)},
      {"is_plain_value", result.is_plain_value},
  });
}

inline Json comparison_json(const ContainerComparison& result) {
  return Json::object({
      {"version", kJsonVersion},
      {"close", static_cast<bool>(result)},
      {"missing", Json::array(result.missing)},
      {"extra", Json::array(result.extra)},
      {"compared", result.compared},
      {"compared_values", result.compared_values},
      {"unchecked", Json::array(result.unchecked)},
      {"differing", Json::array(result.differing,
                                [](const Comparison& entry) { return comparison_json(entry); })},
      {"hint", string_or_null(result.hint)},
      {"not_compared", json(result.not_compared)},
      {"problem", string_or_null(result.problem)},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const Comparison& comparison) {
  return detail::comparison_json(comparison).text;
}

LOVELY_API std::string to_json(const ContainerComparison& comparison) {
  return detail::comparison_json(comparison).text;
}

}  // namespace lovely
