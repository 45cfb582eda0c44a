// Lets fmt print any result type through its to_string.
#pragma once

// fmt 11 moved the declarations that we need to a lighter header.
#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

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
