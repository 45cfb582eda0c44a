// The case of ASCII letters. The standard functions follow the locale, which the program may set.
#pragma once

#include <string>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

LOVELY_END_DETAIL
