// Lets fmt print any result type through its to_string.
#pragma once

// The lighter fmt/base.h declares the formatter of strings, but leaves it undefined at link time.
#include <fmt/format.h>

#include <string>

namespace lovely::detail {

template <class T>
struct FormatsAsString : fmt::formatter<fmt::string_view> {
  template <class Context>
  auto format(const T& value, Context& context) const {
    const std::string text = to_string(value);
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};

}  // namespace lovely::detail
