// Reads the format specification of a tensor, and formats its summary.
#pragma once

#include <ATen/core/Tensor.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <type_traits>

#include "lovely/summarize.hpp"

namespace lovely::detail {

class TensorFormatter {
 public:
  /// fmt runs this at compile time where it can, and a throw is then a compile error.
  constexpr const char* parse(fmt::format_parse_context& context) {
    const char* next = context.begin();
    const char* const end = context.end();
    const auto peek = [&](std::ptrdiff_t ahead = 0) {
      return end - next > ahead ? next[ahead] : '}';
    };
    const auto read_number = [&] {
      int number = 0;
      for (; is_digit(peek()); ++next) number = std::min(number * 10 + (*next - '0'), kTooLarge);
      return number;
    };

    // A fill is one character of UTF-8, which may itself be a point.
    std::ptrdiff_t fill = 1;
    while ((static_cast<unsigned char>(peek(fill)) & 0xC0U) == 0x80U) ++fill;
    if (peek() != '}' && is_alignment(peek(fill))) next += fill;
    if (is_alignment(peek())) ++next;
    read_number();
    fmt::format_parse_context layout(
        fmt::string_view(context.begin(), static_cast<size_t>(next - context.begin())));
    text_.parse(layout);

    if (peek() == '.' && is_digit(peek(1))) {
      ++next;
      precision_ = read_number();
    } else if (peek() == '.' && peek(1) == '{') {
      next += 2;
      const bool is_numbered = is_digit(peek());
      precision_argument_ = is_numbered ? read_number() : context.next_arg_id();
      if (is_numbered) context.check_arg_id(precision_argument_);
      if (next == end || *next++ != '}') throw fmt::format_error(kRule);
    }
    if (peek() == 'e' || peek() == 'f') notation_ = *next++;
    if (peek() != '}' || precision_ > kMostDecimals) throw fmt::format_error(kRule);
    return next;
  }

  template <class Context>
  auto format(const at::Tensor& t, Context& context) const {
    Options options = default_options();
    const int precision =
        precision_argument_ < 0 ? precision_ : precision_from(context.arg(precision_argument_));
    if (precision >= 0) options.precision = options.print.precision = precision;
    if (notation_ != 0) options.sci_mode = options.print.sci_mode = notation_ == 'e';
    const std::string text = to_string(summarize(t, options));
    return text_.format(fmt::string_view(text), context);
  }

 private:
  static constexpr int kMostDecimals = 100;
  static constexpr int kTooLarge = 1 << 20;
  static constexpr const char* kRule =
      "lovely: the format of a tensor must be [[fill]align][width][.precision][e|f], with a "
      "precision from 0 to 100";

  static constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static constexpr bool is_alignment(char c) { return c == '<' || c == '>' || c == '^'; }

  template <class Argument>
  static int precision_from(Argument argument) {
    const auto as_precision = [](auto value) -> int {
      if constexpr (std::is_integral_v<decltype(value)>) {
        if (static_cast<unsigned long long>(value) <= kMostDecimals) return static_cast<int>(value);
      }
      throw fmt::format_error(kRule);
    };
#if FMT_VERSION >= 110000
    return argument.visit(as_precision);
#else
    return fmt::visit_format_arg(as_precision, argument);
#endif
  }

  fmt::formatter<fmt::string_view> text_;
  int precision_ = -1;
  int precision_argument_ = -1;
  char notation_ = 0;
};

}  // namespace lovely::detail
