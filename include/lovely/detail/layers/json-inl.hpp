// The JSON of what lovely/types/layers.hpp declares. Users store it: keys may only be added.
#pragma once

#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/layers.hpp"

LOVELY_BEGIN_DETAIL

inline Json layer_row_json(const LayerReport::Row& row) {
  return Json::object({
      {"name", row.name},
      {"site", site_json(row.site)},
      {"operators", Json::array(row.operators)},
      {"output", json(row.output)},
      {"grad", row.grad ? json(*row.grad) : Json()},
      {"is_grad_hidden", row.is_grad_hidden},
      {"parameters", row.parameters},
      {"seconds", row.seconds},
  });
}

inline Json failure_json(const LayerReport::Failure& failure) {
  const auto input_json = [](const LayerReport::Failure::Input& input) {
    return Json::object({{"name", input.name},
                         {"summary", json(input.summary)},
                         {"parameter", string_or_null(input.parameter)}});
  };
  const auto change_json = [](const LayerReport::Failure::Change& change) {
    return Json::object(
        {{"tensor", change.tensor}, {"op", change.op}, {"site", site_json(change.site)}});
  };
  return Json::object({
      {"op", failure.op},
      {"backward_node", string_or_null(failure.backward_node)},
      {"forward_op", string_or_null(failure.forward_op)},
      {"site", site_json(failure.site)},
      {"inputs", Json::array(failure.inputs, input_json)},
      {"changes", Json::array(failure.changes, change_json)},
      {"has_run_before", failure.has_run_before},
  });
}

inline Json layers_json(const LayerReport& report) {
  return Json::object({
      {"version", kJsonVersion},
      {"rows", Json::array(report.rows, layer_row_json)},
      {"failure", report.failure ? failure_json(*report.failure) : Json()},
      {"pass", report.pass},
      {"has_gradients", report.has_gradients},
      {"omitted_operators", report.omitted_operators},
      {"problem", string_or_null(report.problem)},
      {"not_walked", json(report.not_walked)},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const LayerReport& report) {
  return detail::layers_json(report).text;
}

}  // namespace lovely
