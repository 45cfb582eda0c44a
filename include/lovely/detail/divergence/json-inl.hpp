// The JSON of what lovely/types/divergence.hpp declares. Users store it: keys may only be added.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

inline Json row_json(const Divergence::Row& row) {
  constexpr std::array kStatuses{"matches", "not_seen", "departs"};
  return Json::object({
      {"name", row.name},
      {"status", kStatuses[static_cast<size_t>(row.status)]},
      {"error", row.error ? json(Value{Number(*row.error)}) : Json()},
      {"is_estimate", row.is_estimate},
      {"limit", row.limit},
      {"op", string_or_null(row.op)},
      {"note", string_or_null(row.note)},
      {"pass", row.pass},
      {"worst", row.worst ? Json::object({{"name", row.worst->name},
                                          {"error", json(Value{Number(row.worst->error)})},
                                          {"limit", row.worst->limit}})
                          : Json()},
  });
}

inline Json divergence_json(const Divergence& report) {
  return Json::object({
      {"version", kJsonVersion},
      {"matches", static_cast<bool>(report)},
      {"first", report.first},
      {"last_good", report.last_good},
      {"is_input", report.is_input},
      {"operators", Json::array(report.operators)},
      {"actual", report.actual ? json(*report.actual) : Json()},
      {"expected", report.expected ? json(*report.expected) : Json()},
      {"hints", Json::array(report.hints)},
      {"could_hide", report.could_hide},
      {"rows", Json::array(report.rows, row_json)},
      {"problem", string_or_null(report.problem)},
      {"not_compared", json(report.not_compared)},
      {"site", site_json(report.site)},
      {"operator_sites", Json::array(report.operator_sites, site_json)},
      {"pass", report.pass},
      {"passes", report.passes},
      {"is_operator", report.is_operator},
      {"cannot_tell", report.cannot_tell},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const Divergence& divergence) {
  return detail::divergence_json(divergence).text;
}

}  // namespace lovely
