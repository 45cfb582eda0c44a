// The JSON of what lovely/types/trace.hpp declares. Users store it: keys may only be added.
#pragma once

#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/trace.hpp"

LOVELY_BEGIN_DETAIL

inline Json call_json(const TracedCall& call) {
  const auto argument_json = [](const TracedCall::Argument& argument) {
    return Json::object({{"name", argument.name},
                         {"summary", json(argument.summary)},
                         {"parameter", string_or_null(argument.parameter)}});
  };
  return Json::object({
      {"op", call.op},
      {"backward_node", string_or_null(call.backward_node)},

      {"forward_op", string_or_null(call.forward_op)},
      {"inputs", Json::array(call.inputs, argument_json)},
      {"outputs", Json::array(call.outputs, argument_json)},
      {"is_custom", call.is_custom},
      {"site", site_json(call.site)},
  });
}

inline Json finding_json(const NanFinding& finding) {
  return Json::object({
      {"version", kJsonVersion},
      {"is_inf", finding.is_inf},
      {"from_outside", finding.from_outside},

      {"call", call_json(finding.call)},
      {"output", finding.output},
      {"index", finding.index ? Json::array(*finding.index) : Json()},
      {"inf_source", finding.inf_source ? call_json(*finding.inf_source) : Json()},
      {"before", Json::array(finding.before, call_json)},
      {"unknown_origin", string_or_null(finding.unknown_origin)},
      {"unread_outputs", finding.unread_outputs},
      {"other_inf_sources", Json::array(finding.other_inf_sources, call_json)},
      {"is_raw_write", finding.is_raw_write},
      {"site", site_json(finding.site)},
      {"is_borrowed", finding.is_borrowed},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const NanFinding& finding) {
  return detail::finding_json(finding).text;
}

}  // namespace lovely
