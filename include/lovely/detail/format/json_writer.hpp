// Builds strict JSON text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

/// The "version" of every top-level object.
inline constexpr int kJsonVersion = 1;

/// The text of one JSON value. Its constructors are implicit so that objects read as lists.
// NOLINTBEGIN(google-explicit-constructor)
struct Json {
  std::string text = "null";

  Json() = default;

  Json(std::string_view string) {
    text.clear();
    append_quoted(text, string);
  }
  Json(const std::string& string) : Json(std::string_view(string)) {}
  Json(const char* string) : Json(std::string_view(string)) {}

  /// NaN and Inf, which JSON lacks, are null.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Json(T value) {
    if constexpr (std::is_same_v<T, bool>) {
      text = value ? "true" : "false";
    } else if constexpr (std::is_integral_v<T>) {
      text = std::to_string(value);
    } else if (is_finite(value)) {
      text = exact_text(Number(value));
    }
  }

  /// A bool element is written as 0 or 1, like any other number.
  Json(Number number)
      : Json(number.kind() == Number::Kind::Float    ? Json(number.as<double>())
             : number.kind() == Number::Kind::Signed ? Json(number.as<int64_t>())
                                                     : Json(number.as<uint64_t>())) {}

  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  static Json verbatim(std::string text) {
    Json json;
    json.text = std::move(text);
    return json;
  }

  template <class Items, class ToJson>
  static Json array(const Items& items, ToJson to_json) {
    const auto to_text = [&](const auto& item) { return Json(to_json(item)).text; };
    return verbatim('[' + join(items, ",", to_text) + ']');
  }

  template <class Items>
  static Json array(const Items& items) {
    return array(items, [](const auto& item) { return Json(item); });
  }

  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members) {
    size_t size = 2;
    for (const auto& [key, value] : members) size += key.size() + value.text.size() + 4;
    std::string text = "{";
    text.reserve(size);
    for (const auto& [key, value] : members) {
      if (text.size() > 1) text += ',';
      append_quoted(text, key);
      text += ':';
      text += value.text;
    }
    text += '}';
    return verbatim(std::move(text));
  }

 private:
  static void append_quoted(std::string& text, std::string_view string) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    text += '"';
    if (std::all_of(string.begin(), string.end(), is_plain)) {
      text += string;
    } else {
      for_each_character(string, [&](std::string_view bytes, int code) {
        if (code == '"' || code == '\\') text += '\\';
        if (is_control(code)) {
          text += fmt::format("\\u{:04x}", code < 0 ? 0xfffd : code);
        } else {
          text += bytes;
        }
      });
    }
    text += '"';
  }
};
// NOLINTEND(google-explicit-constructor)

inline Json string_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

LOVELY_END_DETAIL
