// Arithmetic with about 106 bits, for the few steps where a double's 53 would cancel away.
#pragma once

#include <cstdint>

#include "lovely/detail/float_bits.hpp"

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

/// Any 64-bit integer, exactly.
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

LOVELY_LEAF DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
  const double product = a.hi * b.hi;
  return exact_sum(product, __builtin_fma(a.hi, b.hi, -product) + (a.hi * b.lo + a.lo * b.hi));
}

LOVELY_LEAF DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
  const double estimate = a.hi / b.hi;
  return exact_sum(estimate, (a - b * DoubleDouble{estimate, 0}).hi / b.hi);
}

LOVELY_END_DETAIL
