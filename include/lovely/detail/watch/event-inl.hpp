// The text and the JSON of an event. Users store the JSON: keys may only be added.
#pragma once

#include <ostream>
#include <string>

#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/watch/event_kinds.hpp"
#include "lovely/types/watch.hpp"

namespace lovely {

LOVELY_API std::string to_string(const WatchEvent& event) {
  std::string text = "step " + std::to_string(event.step) + ", " +
                     detail::printable(event.name + ": " + event.message, false);
  if (!event.others.empty())
    text += "; also in " + detail::counted(static_cast<int64_t>(event.others.size()), "other");
  return event.repeats > 0 ? text + "; " + detail::counted(event.repeats, "more time") : text;
}

LOVELY_API std::string to_json(const WatchEvent& event) {
  using detail::Json;
  return Json::object({
                          {"version", detail::kJsonVersion},
                          {"type", "event"},
                          {"step", event.step},
                          {"name", event.name},
                          {"kind", detail::kEventKinds[static_cast<size_t>(event.kind)]},
                          {"is_gradient", event.is_gradient},
                          {"message", event.message},
                          {"others", Json::array(event.others)},
                          {"repeats", event.repeats},
                      })
      .text;
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const WatchEvent& event) {
  return detail::write_text(stream, to_string(event));
}

}  // namespace lovely
