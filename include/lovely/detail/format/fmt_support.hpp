// Lets fmt and std::format print any result type through its to_string.
#pragma once

// The lighter fmt/base.h declares the formatter of strings, but leaves it undefined at link time.
#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#if __has_include(<version>)
#include <version>
#endif
// libc++ had std::format for two releases before it defined the macro.
#if defined(__cpp_lib_format) || (__cplusplus >= 202002L && _LIBCPP_VERSION + 0 >= 170000)
#define LOVELY_HAS_STD_FORMAT
#include <format>
#endif

#include "lovely/detail/format/format_spec.hpp"
#include "lovely/options.hpp"

namespace lovely::detail {

struct FmtLibrary {
  using ParseContext = fmt::format_parse_context;
  using TextFormatter = fmt::formatter<fmt::string_view>;
  using Index = int;

  [[noreturn]] static void fail(const char* rule) { throw fmt::format_error(rule); }

  template <class Argument, class Visitor>
  static int visit(Argument argument, Visitor visitor) {
#if FMT_VERSION >= 110000
    return argument.visit(visitor);
#else
    return fmt::visit_format_arg(visitor, argument);
#endif
  }
};

#if defined(LOVELY_HAS_STD_FORMAT)
struct StandardLibrary {
  using ParseContext = std::format_parse_context;
  using TextFormatter = std::formatter<std::string_view>;
  using Index = size_t;

  [[noreturn]] static void fail(const char* rule) { throw std::format_error(rule); }

  template <class Argument, class Visitor>
  static int visit(Argument argument, Visitor visitor) {
    if constexpr (requires { argument.visit(visitor); }) {
      return argument.visit(visitor);
    } else {
      return visit_format_arg(visitor, argument);
    }
  }
};
#endif

/// The text of a result under other options: one that carries its own gets them in a copy.
template <class T>
auto text_under(T result, const Options& options, int /*first*/)
    -> decltype(result.options = options, std::string()) {
  result.options = options;
  return to_string(result);
}
template <class T>
auto text_under(const T& result, const Options& options, long /*second*/)
    -> decltype(to_string(result, options)) {
  return to_string(result, options);
}

template <class T, class = void>
inline constexpr bool kTakesOptions = false;
template <class T>
inline constexpr bool
    kTakesOptions<T, std::void_t<decltype(text_under(std::declval<const T&>(), Options(), 0))>> =
        true;

template <class T>
auto options_of(const T& result, int /*first*/) -> decltype(Options(result.options)) {
  return result.options;
}
template <class T>
Options options_of(const T& /*result*/, long /*second*/) {
  return {};
}

/// A result that has no use for a precision ignores it.
template <class T, class Library = FmtLibrary>
struct FormatsAsString : FormatSpec<Library> {
  template <class Context>
  auto format(const T& value, Context& context) const {
    if constexpr (kTakesOptions<T>) {
      if (this->sets_an_option())
        return this->write(text_under(value, this->applied_to(options_of(value, 0), context), 0),
                           context);
    }
    return this->write(to_string(value), context);
  }
};

template <class T>
inline constexpr bool kIsResult = false;

}  // namespace lovely::detail

#if defined(LOVELY_HAS_STD_FORMAT)
// It is partial, so that a program's own formatter for one of these types wins over it.
template <class T>
requires lovely::detail::kIsResult<T> struct std::formatter<T, char>
    : lovely::detail::FormatsAsString<T, lovely::detail::StandardLibrary> {};
#endif

/// Stands at global scope, after the type and its to_string.
#define LOVELY_FORMAT_AS_STRING(Type)                           \
  template <>                                                   \
  inline constexpr bool lovely::detail::kIsResult<Type> = true; \
  template <>                                                   \
  struct fmt::formatter<Type> : lovely::detail::FormatsAsString<Type> {};
