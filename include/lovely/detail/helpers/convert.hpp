// Converts a Value to a C++ type, unless it does not fit.
#pragma once

#include <c10/util/complex.h>

#include <limits>
#include <optional>
#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

template <class T>
bool fits(Number number) {
  using Limits = std::numeric_limits<T>;
  const auto x = number.as<double>();
  if constexpr (std::is_same_v<T, bool>) {
    return !is_nan(x);
  } else if constexpr (std::is_same_v<T, long double>) {
    return true;
  } else if constexpr (!Limits::is_integer) {
    if (!is_finite(x)) return is_nan(x) || Limits::has_infinity;
    return magnitude(x) <= static_cast<double>(Limits::max());
  } else if (number.kind() == Number::Kind::Float) {
    // A fraction is cut off. For 64 bits, the minimum less 1 rounds back to the minimum.
    const auto min = static_cast<double>(Limits::min());
    return is_finite(x) && (x >= min || x > min - 1) && x < power_of_two(Limits::digits);
  } else {
    return number.as<Wide>() >= Limits::min() && number.as<Wide>() <= Limits::max();
  }
}

template <class T>
std::optional<T> converted(const Value& value) {
  if constexpr (c10::is_complex<T>::value) {
    const auto real = converted<typename T::value_type>({value.real});
    const auto imag = converted<typename T::value_type>({Number(value.imag.value_or(0))});
    if (!real || !imag) return std::nullopt;
    return T(*real, *imag);
  } else {
    if (!is_zero(value.imag.value_or(0)) || !fits<T>(value.real)) return std::nullopt;
    return T(value.real.as<std::conditional_t<std::is_arithmetic_v<T>, T, float>>());
  }
}

LOVELY_END_DETAIL
