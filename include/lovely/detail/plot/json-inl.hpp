// The JSON of what lovely/types/plot.hpp declares. Users store it: keys may only be added.
#pragma once

#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/types/plot.hpp"

namespace lovely {

LOVELY_API std::string to_json(const Plot& plot) {
  using detail::Json;
  const bool has_axis = !plot.counts.empty();
  return Json::object({
                          {"version", detail::kJsonVersion},
                          {"summary", detail::json(plot.summary)},
                          {"low", has_axis ? Json(plot.low) : Json()},
                          {"high", has_axis ? Json(plot.high) : Json()},
                          {"counts", Json::array(plot.counts)},
                          {"skip_zeros", plot.plot_options.skip_zeros},
                      })
      .text;
}

}  // namespace lovely
