// The JSON of what lovely/types/table.hpp declares. Users store it: keys may only be added.
#pragma once

#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/types/table.hpp"

LOVELY_BEGIN_DETAIL

inline Json table_json(const Table& table) {
  const auto row_json = [](const Table::Row& row) {
    return Json::object({{"name", row.name},
                         {"tied_to", string_or_null(row.tied_to)},
                         {"summary", json(row.summary)}});
  };
  return Json::object({
      {"version", kJsonVersion},
      {"rows", Json::array(table.rows, row_json)},
      {"omitted_rows", table.omitted_rows},
      {"has_gradients", table.has_gradients},
      {"total_elements", table.total_elements},
      {"total_bytes", table.total_bytes},
      {"parameter_elements", table.parameter_elements},
      {"buffer_elements", table.buffer_elements},
      {"trainable_elements", table.trainable_elements},
      {"not_shown", json(table.not_shown)},
      {"is_training", table.is_training},
      {"in_other_mode", Json::array(table.in_other_mode)},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const Table& table) { return detail::table_json(table).text; }

}  // namespace lovely
