// Small operations on strings.
#pragma once

#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Puts a space between the fields of a line.
inline std::string& next_field(std::string& line) { return line.empty() ? line : line += ' '; }

/// An empty field is left out.
inline void add_field(std::string& line, std::string_view field) {
  if (!field.empty()) next_field(line) += field;
}

template <class Items, class ToText>
std::string join(const Items& items, std::string_view separator, ToText to_text) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    text += to_text(item);
  }
  return text;
}

/// The length of the well-formed UTF-8 character that starts `text`, or 0.
inline size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
  if (length == 0 || text.size() < length) return 0;
  // These bounds rule out overlong forms, surrogates, and anything past U+10FFFF.
  const unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (byte(1) < low || byte(1) > high) return 0;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xc0U) != 0x80) return 0;
  }
  return length;
}

/// Calls visit(bytes, code) for each character. A byte that is not UTF-8 has the code -1.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const size_t length = character_length(text);
    unsigned code = static_cast<unsigned char>(text[0]) & (length > 1 ? 0x7fU >> length : 0xffU);
    for (size_t i = 1; i < length; ++i) {
      code = code << 6U | (static_cast<unsigned char>(text[i]) & 0x3fU);
    }
    const std::string_view bytes = text.substr(0, length == 0 ? 1 : length);
    visit(bytes, length == 0 ? -1 : static_cast<int>(code));
    text.remove_prefix(bytes.size());
  }
}

/// Control characters, and those that break a line or reverse the direction of text.
inline bool is_control(int code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

/// Text from outside, with anything that could steer a terminal written as \xNN.
inline std::string printable(std::string_view text, bool ascii) {
  std::string safe;
  for_each_character(text, [&](std::string_view bytes, int code) {
    if (!is_control(code) && !(ascii && code > 0x7f)) {
      safe += bytes;
      return;
    }
    for (const char byte : bytes) {
      constexpr std::string_view kDigits = "0123456789abcdef";
      const auto value = static_cast<unsigned char>(byte);
      safe += {'\\', 'x', kDigits[value / 16], kDigits[value % 16]};
    }
  });
  return safe;
}

/// A name from outside, fit for a message.
inline std::string quoted_text(std::string_view text) {
  constexpr size_t kLongest = 100;
  return '"' + printable(text.substr(0, kLongest), false) +
         (text.size() > kLongest ? "...\"" : "\"");
}

/// The same for a path, which is never cut.
template <class Path>
std::string quoted_path(const Path& path) {
  return '"' + printable(path.native(), false) + '"';
}

inline bool ends_with(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

LOVELY_END_DETAIL
