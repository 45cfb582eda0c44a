// Numbers and byte counts as the line shows them.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline std::string non_finite_text(double x) {
  return is_nan(x) ? "nan" : has_sign(x) ? "-inf" : "inf";
}

/// Appends `digits` / 10^decimals.
inline void append_digits(std::string& text, bool negative, uint64_t digits, int decimals) {
  std::array<char, 24> buffer{};
  size_t first = buffer.size();
  for (int place = 0; place <= decimals || digits > 0; ++place, digits /= 10) {
    if (place == decimals && place > 0) buffer[--first] = '.';
    buffer[--first] = static_cast<char>('0' + digits % 10);
  }
  if (negative) buffer[--first] = '-';
  text.append(buffer.data() + first, buffer.size() - first);
}

inline void append_integer(std::string& text, int64_t x) {
  const auto bits = static_cast<uint64_t>(x);
  append_digits(text, x < 0, x < 0 ? 0 - bits : bits, 0);
}

/// |x| × 10^decimals, rounded half to even, if integers can do that exactly.
inline std::optional<uint64_t> rounded_digits(double x, int decimals) {
  const uint64_t bits = bits_of(magnitude(x));
  const int shift = 1075 - static_cast<int>(bits >> 52U);
  if (decimals > 19 || shift < 1 || shift > 120) return std::nullopt;
  uint64_t factor = 1;
  for (int i = 0; i < decimals; ++i) factor *= 10;
  const Wide exact = Wide{(bits & ((uint64_t{1} << 52U) - 1)) | uint64_t{1} << 52U} * factor;
  const Wide rounded = (exact + (Wide{1} << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift;
  return rounded <= UINT64_MAX ? std::optional(static_cast<uint64_t>(rounded)) : std::nullopt;
}

/// Ordinary numbers are written without fmt, which would take half the time of a small tensor's
/// line.
inline void append_decimal(std::string& text, double x, int precision, bool scientific) {
  if (!is_finite(x)) {
    text += non_finite_text(x);
  } else if (const auto digits = scientific ? std::nullopt : rounded_digits(x, precision)) {
    append_digits(text, has_sign(x), *digits, precision);
  } else {
    text += fmt::vformat(scientific ? "{:.{}e}" : "{:.{}f}", fmt::make_format_args(x, precision));
  }
}

inline std::string decimal_text(double x, int precision, bool scientific) {
  std::string text;
  append_decimal(text, x, precision, scientific);
  return text;
}

/// `x` must be an integer or a bool.
inline std::string integer_text(Number x) {
  if (x.kind() == Number::Kind::Bool) return x.as<bool>() ? "True" : "False";
  std::string text;
  if (x.kind() == Number::Kind::Signed) {
    append_integer(text, x.as<int64_t>());
  } else {
    append_digits(text, false, x.as<uint64_t>(), 0);
  }
  return text;
}

inline std::string size_text(int64_t size) {
  return size == kVariableSize ? "*" : integer_text(Number(size));
}

inline std::string shape_text(const std::vector<int64_t>& shape) {
  return '[' + join(shape, ", ", size_text) + ']';
}

/// The shortest text that reads back as the same value. A float always looks like one.
inline std::string exact_text(Number number) {
  if (number.kind() != Number::Kind::Float) return integer_text(number);
  const auto x = number.as<double>();
  if (!is_finite(x)) return non_finite_text(x);
  const DefaultFloatEnvironment environment;
  const std::string text = fmt::format("{}", x);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

inline double power_of_ten(int exponent) {
  if (exponent < -22 || exponent > 22) return __builtin_pow(10, exponent);
  double exact = 1;
  for (int i = 0; i < exponent || i < -exponent; ++i) exact *= 10;
  return exponent < 0 ? 1 / exact : exact;
}

class NumberWriter {
 public:
  explicit NumberWriter(const Options& options)
      : precision_(std::max(options.precision, 0)),
        sci_mode_(options.sci_mode),
        smallest_fixed_(power_of_ten(options.threshold_min)),
        largest_fixed_(power_of_ten(options.threshold_max)) {}

  void append(std::string& text, double x) const {
    if (is_zero(x)) {
      text += "0.";
      return;
    }
    const bool extreme = magnitude(x) < smallest_fixed_ || magnitude(x) > largest_fixed_;
    const size_t start = text.size();
    append_decimal(text, x, precision_, sci_mode_.value_or(extreme));
    // A number that is not zero must not look like it.
    if (!sci_mode_ && text.find_first_not_of("-0.", start) == std::string::npos) {
      text.resize(start);
      append_decimal(text, x, precision_, true);
    }
  }

  void append(std::string& text, Number x) const {
    if (x.kind() == Number::Kind::Float) return append(text, x.as<double>());
    text += integer_text(x);
  }

  void append(std::string& text, const Value& value) const {
    append(text, value.real);
    if (!value.imag) return;
    const size_t imag = text.size();
    append(text, *value.imag);
    if (text[imag] != '-') text.insert(imag, 1, '+');
    text += 'j';
  }

  /// The text of a double, a Number or a Value.
  template <class T>
  std::string operator()(const T& x) const {
    std::string text;
    append(text, x);
    return text;
  }

  /// Ten times `tenth`, for a result that is just too large for a double.
  std::string times_ten(double tenth) const {
    const std::string text = decimal_text(tenth, precision_, true);
    const size_t exponent = text.find('+') + 1;
    return text.substr(0, exponent) + std::to_string(std::stoi(text.substr(exponent)) + 1);
  }

 private:
  int precision_;
  std::optional<bool> sci_mode_;
  double smallest_fixed_;
  double largest_fixed_;
};

/// A percentage in three digits, which is 0% or 100% only if that is exact.
inline std::string share_text(int64_t part, int64_t whole) {
  const double share = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return part < whole && share > 99.9 ? ">99.9%" : fmt::format("{:.3g}%", share);
}

/// An expanded tensor can have more than 2^64 bytes.
__extension__ using ByteCount = unsigned __int128;

/// Undoes the saturation of a count of `numel` elements' bytes.
inline ByteCount exact_bytes(uint64_t nbytes, std::optional<int64_t> numel, int element_size) {
  if (nbytes != UINT64_MAX || !numel) return nbytes;
  return static_cast<ByteCount>(*numel) * static_cast<ByteCount>(element_size);
}

/// Writes the digits itself, because under nvcc fmt has no 128-bit integers.
inline std::string all_digits(ByteCount bytes) {
  std::string digits;
  for (; bytes > 0 || digits.empty(); bytes /= 10) {
    digits.insert(digits.begin(), static_cast<char>('0' + bytes % 10));
  }
  return digits;
}

inline std::string bytes_text(ByteCount bytes) {
  constexpr std::array<const char*, 7> kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  // From 1023.5 of a unit the text would round to 1024, so the next unit takes over there.
  while (unit + 1 < kUnits.size() && 2 * bytes >> (10 * unit) >= 2047) ++unit;
  const ByteCount one = ByteCount{1} << (10 * unit);
  const double amount = static_cast<double>(bytes) / static_cast<double>(one);
  const int decimals = bytes % one == 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
  return decimal_text(amount, decimals, false) + ' ' + kUnits[unit];
}

LOVELY_END_DETAIL
