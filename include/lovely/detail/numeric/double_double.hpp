// Arithmetic with about 106 bits, for the few steps where a double's 53 would cancel away.
#pragma once

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// The unevaluated sum hi + lo, where hi is that sum rounded to a double.
struct DoubleDouble {
  double hi = 0;
  double lo = 0;
};

LOVELY_LEAF DoubleDouble exact_sum(double a, double b) {
  const double sum = a + b;
  const double b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

/// Holds any 64-bit integer without rounding.
template <class Integer>
LOVELY_LEAF DoubleDouble exact_integer(Integer value) {
  const Integer low = value % 2048;
  return exact_sum(static_cast<double>(value - low), static_cast<double>(low));
}

LOVELY_LEAF DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble high = exact_sum(a.hi, b.hi);
  return exact_sum(high.hi, high.lo + (a.lo + b.lo));
}

LOVELY_LEAF DoubleDouble operator-(DoubleDouble a, DoubleDouble b) {
  return a + DoubleDouble{-b.hi, -b.lo};
}

/// Splits each factor into halves, whose products are exact. An fma would be shorter, but clang's
/// -ffast-math takes it apart even under Note [Strict arithmetic].
LOVELY_LEAF DoubleDouble exact_product(double a, double b) {
  constexpr uint64_t kHighBits = ~uint64_t{0} << 27U;
  const double a_high = from_bits(bits_of(a) & kHighBits);
  const double b_high = from_bits(bits_of(b) & kHighBits);
  const double a_low = a - a_high;
  const double b_low = b - b_high;
  const volatile double rounded = a * b;  // Volatile, so that it is not fused into the next line.
  return {rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low};
}

LOVELY_LEAF DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble high = exact_product(a.hi, b.hi);
  return exact_sum(high.hi, high.lo + (a.hi * b.lo + a.lo * b.hi));
}

LOVELY_LEAF DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
  const double estimate = a.hi / b.hi;
  return exact_sum(estimate, (a - b * DoubleDouble{estimate, 0}).hi / b.hi);
}

LOVELY_END_DETAIL
