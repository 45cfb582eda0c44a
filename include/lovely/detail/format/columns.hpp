// Measures and shortens text by the columns that it takes in a terminal.
#pragma once

#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"

LOVELY_BEGIN_DETAIL

/// The terminal columns of text. East Asian characters and emoji take two.
inline size_t columns_of(std::string_view text) {
  size_t columns = 0;
  for_each_character(text, [&](std::string_view /*bytes*/, int code) {
    const bool wide =
        (code >= 0x2e80 && code < 0xd7a4) || (code >= 0xff01 && code <= 0xff60) || code >= 0x1f300;
    columns += wide ? 2 : 1;
  });
  return columns;
}

/// A name keeps its end, where the layer's number and the parameter are; other text its start.
inline std::string shortened(const std::string& text, size_t columns, bool is_name) {
  const size_t total = columns_of(text);
  if (total <= columns) return text;
  std::string kept;
  size_t position = 0;
  for_each_character(text, [&](std::string_view bytes, int /*code*/) {
    if ((is_name ? total - position : position + columns_of(bytes)) <= columns - 2) kept += bytes;
    position += columns_of(bytes);
  });
  return is_name ? ".." + kept : kept + "..";
}

LOVELY_END_DETAIL
