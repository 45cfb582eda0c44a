// The text and the JSON of an event. Users store the JSON: keys may only be added.
#pragma once

#include <array>
#include <ostream>
#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/types/watch.hpp"

namespace lovely {

LOVELY_API std::string to_string(const WatchEvent& event) {
  return "step " + std::to_string(event.step) + ", " +
         detail::printable(event.name + ": " + event.message, false);
}

LOVELY_API std::string to_json(const WatchEvent& event) {
  constexpr std::array kKinds{"not_finite", "explosion",   "vanishing",
                              "dead_units", "no_gradient", "unchanged"};
  return detail::Json::object({
                                  {"version", detail::kJsonVersion},
                                  {"type", "event"},
                                  {"step", event.step},
                                  {"name", event.name},
                                  {"kind", kKinds[static_cast<size_t>(event.kind)]},
                                  {"is_gradient", event.is_gradient},
                                  {"message", event.message},
                              })
      .text;
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const WatchEvent& event) {
  return detail::write_text(stream, to_string(event));
}

}  // namespace lovely
