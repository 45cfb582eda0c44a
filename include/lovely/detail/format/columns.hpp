// Measures and shortens text by the columns that it takes in a terminal.
#pragma once

#include <atomic>
#include <clocale>
#include <cwchar>
#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/process.hpp"

#if defined(__APPLE__)
#include <xlocale.h>
#endif

LOVELY_BEGIN_DETAIL

/// The C library knows each character's width, but only under a UTF-8 locale, which the program
/// need not have set.
inline size_t columns_of_character(int code) {
  if (code < 0x80) return 1;
#if defined(__APPLE__)
  constexpr const char* kUtf8 = "UTF-8";
#else
  constexpr const char* kUtf8 = "C.UTF-8";
#endif
  static std::atomic<locale_t*> slot{nullptr};
  locale_t outer = uselocale(made_once(slot, [&] {
    const ErrnoGuard keep_errno;
    return newlocale(LC_CTYPE_MASK, kUtf8, nullptr);
  }));
  const int columns = wcwidth(static_cast<wchar_t>(code));
  uselocale(outer);
  return columns < 0 ? 1 : static_cast<size_t>(columns);
}

/// The terminal columns of text.
inline size_t columns_of(std::string_view text) {
  size_t columns = 0;
  for_each_character(
      text, [&](std::string_view /*bytes*/, int code) { columns += columns_of_character(code); });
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
