// A Site as text and as JSON. Users store the JSON: keys may only be added.
#pragma once

#include <fmt/format.h>

#include <ostream>
#include <string>

#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/types/site.hpp"

namespace lovely {

LOVELY_API std::string to_string(const Site& site) {
  const auto name_of = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  std::string code = site.function;
  if (site.line > 0) {
    code = fmt::format("{}:{}", name_of(site.file), site.line);
  } else if (!site.binary.empty()) {
    const std::string address = fmt::format("{}+{:#x}", name_of(site.binary), site.offset);
    code = code.empty() ? address : code + " (" + address + ')';
  }
  const std::string module = (site.is_after ? "after " : "") + site.module +
                             (site.last_module.empty() ? "" : ", after " + site.last_module);
  return detail::printable(module.empty() || code.empty() ? module + code : module + " at " + code,
                           false);
}

LOVELY_API std::string to_json(const Site& site) {
  using detail::Json;
  using detail::string_or_null;
  const auto caller_json = [](const Site& caller) { return Json::verbatim(to_json(caller)); };
  return Json::object({
                          {"module", string_or_null(site.module)},
                          {"file", string_or_null(site.file)},
                          {"line", site.line > 0 ? Json(site.line) : Json()},
                          {"function", string_or_null(site.function)},
                          {"is_after", site.is_after},
                          {"last_module", string_or_null(site.last_module)},
                          {"binary", string_or_null(site.binary)},
                          {"offset", site.binary.empty() ? Json() : Json(site.offset)},
                          {"why_no_line", string_or_null(site.why_no_line)},
                          {"callers", Json::array(site.callers, caller_json)},
                      })
      .text;
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Site& site) {
  return detail::write_text(stream, to_string(site));
}

}  // namespace lovely
