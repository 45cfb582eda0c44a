// Reads the format specification of a tensor or a result. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "lovely/options.hpp"

namespace lovely::detail {

/// `[[fill]align][width][.precision][e|f]`. A formatter of strings would take the precision for a
/// length, and cut off the flags at the end of a line. `Library` stands for fmt or std::format.
template <class Library>
class FormatSpec {
 public:
  /// This runs at compile time where it can, and a throw is then a compile error.
  template <class Context>
  constexpr auto parse(Context& context) {
    const std::string_view spec(context.begin(),
                                static_cast<size_t>(context.end() - context.begin()));
    size_t next = 0;
    const auto peek = [&](size_t ahead = 0) {
      return next + ahead < spec.size() ? spec[next + ahead] : '}';
    };
    const auto read_number = [&] {
      int number = 0;
      for (; is_digit(peek()); ++next) number = std::min(number * 10 + (peek() - '0'), kTooLarge);
      return number;
    };

    // A fill is one character of UTF-8, which may itself be a point.
    size_t fill = 1;
    while ((static_cast<unsigned char>(peek(fill)) & 0xC0U) == 0x80U) ++fill;
    if (peek() != '}' && is_alignment(peek(fill))) next += fill;
    if (is_alignment(peek())) ++next;
    // A width that is an argument needs the real context, and then nothing of ours may follow.
    if (peek() == '{') {
      next = std::min(spec.find('}', next), spec.size()) + 1;
      if (peek() != '}' && peek() != 's') Library::fail(kRule);
      return text_.parse(context);
    }
    read_number();
    typename Library::ParseContext layout(spec.substr(0, next));
    text_.parse(layout);

    if (peek() == '.' && is_digit(peek(1))) {
      ++next;
      precision_ = read_number();
    } else if (peek() == '.' && peek(1) == '{') {
      next += 2;
      const bool is_numbered = is_digit(peek());
      precision_argument_ = is_numbered ? read_number() : static_cast<int>(context.next_arg_id());
      if (is_numbered)
        context.check_arg_id(static_cast<typename Library::Index>(precision_argument_));
      if (next >= spec.size() || spec[next++] != '}') Library::fail(kRule);
    }
    if (peek() == 'e' || peek() == 'f' || peek() == 's') notation_ = spec[next++];
    if (peek() != '}' || precision_ > kMostDecimals) Library::fail(kRule);
    return context.begin() + next;
  }

 protected:
  constexpr bool sets_an_option() const {
    return precision_ >= 0 || precision_argument_ >= 0 || notation_ == 'e' || notation_ == 'f';
  }

  template <class Context>
  Options applied_to(Options options, Context& context) const {
    const auto as_precision = [](auto value) -> int {
      if constexpr (std::is_integral_v<decltype(value)>) {
        if (static_cast<unsigned long long>(value) <= kMostDecimals) return static_cast<int>(value);
      }
      Library::fail(kRule);
    };
    const auto index = static_cast<typename Library::Index>(precision_argument_);
    const int precision =
        precision_argument_ < 0 ? precision_ : Library::visit(context.arg(index), as_precision);
    if (precision >= 0) options.precision = options.print.precision = precision;
    if (notation_ == 'e' || notation_ == 'f')
      options.sci_mode = options.print.sci_mode = notation_ == 'e';
    return options;
  }

  template <class Context>
  auto write(std::string_view text, Context& context) const {
    return text_.format(text, context);
  }

 private:
  static constexpr int kMostDecimals = 100;
  static constexpr int kTooLarge = 1 << 20;
  static constexpr const char* kRule =
      "lovely: the format of a tensor must be [[fill]align][width][.precision][e|f], with a "
      "precision from 0 to 100";

  static constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static constexpr bool is_alignment(char c) { return c == '<' || c == '>' || c == '^'; }

  typename Library::TextFormatter text_;
  int precision_ = -1;
  int precision_argument_ = -1;
  char notation_ = 0;
};

}  // namespace lovely::detail
