// Lets fmt and std::format print any result type through its to_string.
#pragma once

// The lighter fmt/base.h declares the formatter of strings, but leaves it undefined at link time.
#include <fmt/format.h>

#include <string>
#include <string_view>

#if __has_include(<version>)
#include <version>
#endif
// libc++ had std::format for two releases before it defined the macro.
#if defined(__cpp_lib_format) || (__cplusplus >= 202002L && _LIBCPP_VERSION + 0 >= 170000)
#define LOVELY_HAS_STD_FORMAT
#include <format>
#endif

namespace lovely::detail {

/// `Text` is a formatter of strings, which brings the fill, the alignment and the width.
template <class T, class Text = fmt::formatter<fmt::string_view>>
struct FormatsAsString : Text {
  template <class Context>
  auto format(const T& value, Context& context) const {
    const std::string text = to_string(value);
    return Text::format(std::string_view(text), context);
  }
};

template <class T>
inline constexpr bool kIsResult = false;

}  // namespace lovely::detail

#if defined(LOVELY_HAS_STD_FORMAT)
// It is partial, so that a program's own formatter for one of these types wins over it.
template <class T>
requires lovely::detail::kIsResult<T> struct std::formatter<T, char>
    : lovely::detail::FormatsAsString<T, std::formatter<std::string_view>> {};
#endif

/// Stands at global scope, after the type and its to_string.
#define LOVELY_FORMAT_AS_STRING(Type)                           \
  template <>                                                   \
  inline constexpr bool lovely::detail::kIsResult<Type> = true; \
  template <>                                                   \
  struct fmt::formatter<Type> : lovely::detail::FormatsAsString<Type> {};
