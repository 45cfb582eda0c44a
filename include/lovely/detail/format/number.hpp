// Numbers and byte counts as the line shows them.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "lovely/detail/float_bits.hpp"
#include "lovely/detail/float_environment.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline std::string non_finite_text(double x) {
  return is_nan(x) ? "nan" : has_sign(x) ? "-inf" : "inf";
}

inline std::string decimal_text(double x, int precision, bool scientific) {
  if (!is_finite(x)) return non_finite_text(x);
  return scientific ? fmt::format("{:.{}e}", x, precision) : fmt::format("{:.{}f}", x, precision);
}

/// For any kind but Float.
inline std::string integer_text(Number x) {
  if (x.kind() == Number::Kind::Bool) return x.as<bool>() ? "True" : "False";
  return x.kind() == Number::Kind::Signed ? std::to_string(x.as<int64_t>())
                                          : std::to_string(x.as<uint64_t>());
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

class NumberWriter {
 public:
  explicit NumberWriter(const Options& options)
      : precision_(std::max(options.precision, 0)),
        sci_mode_(options.sci_mode),
        smallest_fixed_(__builtin_pow(10, options.threshold_min)),
        largest_fixed_(__builtin_pow(10, options.threshold_max)) {}

  std::string operator()(double x) const {
    if (is_zero(x)) return "0.";
    const bool extreme = magnitude(x) < smallest_fixed_ || magnitude(x) > largest_fixed_;
    return decimal_text(x, precision_, sci_mode_.value_or(extreme));
  }

  std::string operator()(Number x) const {
    return x.kind() == Number::Kind::Float ? (*this)(x.as<double>()) : integer_text(x);
  }

  std::string operator()(const Value& value) const {
    if (!value.imag) return (*this)(value.real);
    const std::string imag = (*this)(*value.imag);
    return (*this)(value.real) + (imag[0] == '-' ? "" : "+") + imag + 'j';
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

/// An expanded tensor can have more than 2^64 bytes.
__extension__ using ByteCount = unsigned __int128;

/// Undoes the saturation of a count of `numel` elements' bytes.
inline ByteCount exact_bytes(uint64_t nbytes, std::optional<int64_t> numel, int element_size) {
  if (nbytes != UINT64_MAX || !numel) return nbytes;
  return static_cast<ByteCount>(*numel) * static_cast<ByteCount>(element_size);
}

inline std::string bytes_text(ByteCount bytes) {
  constexpr std::array<const char*, 7> kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  while (unit + 1 < kUnits.size() && bytes >> (10 * (unit + 1)) != 0) ++unit;
  const ByteCount one = ByteCount{1} << (10 * unit);
  const double amount = static_cast<double>(bytes) / static_cast<double>(one);
  const int decimals = bytes % one == 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
  return decimal_text(amount, decimals, false) + ' ' + kUnits[unit];
}

LOVELY_END_DETAIL
