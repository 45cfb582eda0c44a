// Parses the JSON of a header or an index.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"

LOVELY_BEGIN_DETAIL

inline nlohmann::json parse_json(std::string_view text, const char* what) {
  if (json_items_in(text) > kMostItems) {
    refuse(what + (" has over " + std::to_string(kMostItems) + " values"));
  }
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (!value.is_object()) refuse(what + std::string(" is not a JSON object"));
    return value;
  } catch (const nlohmann::json::exception& error) {
    refuse(what + (" is not valid JSON: " +
                   printable(std::string_view(error.what()).substr(0, 200), false)));
  }
}

LOVELY_END_DETAIL
