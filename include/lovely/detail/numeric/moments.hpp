// Arithmetic on Moments; see Note [Moments].
#pragma once

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/double_double.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments_data.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

inline DoubleDouble exact_value(Number number) {
  switch (number.kind()) {
    case Number::Kind::Float:
      return {number.as<double>(), 0};
    case Number::Kind::Signed:
      return exact_integer(number.as<int64_t>());
    default:
      return exact_integer(number.as<uint64_t>());
  }
}

/// Compares finite numbers of any two kinds without rounding.
inline bool is_less(Number a, Number b) {
  const DoubleDouble x = exact_value(a);
  const DoubleDouble y = exact_value(b);
  return x.hi < y.hi || (x.hi == y.hi && x.lo < y.lo);
}

/// The power of two that keeps the squares of these values, and of their differences, in range.
inline int scale_for(Number min, Number max) {
  const double low = magnitude(min.as<double>());
  const double high = magnitude(max.as<double>());
  const double largest = low < high ? high : low;
  if (largest > 0x1p400) return -600;
  return largest < 0x1p-400 && largest > 0 ? 600 : 0;
}

inline DoubleDouble scaled(DoubleDouble x, int scale) {
  if (scale == 0) return x;
  return {__builtin_ldexp(x.hi, scale), __builtin_ldexp(x.lo, scale)};
}

inline DoubleDouble sum_of(const Moments& moments) { return {moments.sum_hi, moments.sum_lo}; }

inline Moments rescaled(const Moments& moments, int scale) {
  const int change = scale - moments.scale;
  if (change == 0) return moments;
  const DoubleDouble sum = scaled(sum_of(moments), change);
  return {sum.hi, sum.lo, __builtin_ldexp(moments.squared_deviations, 2 * change), scale};
}

/// The moments of `count` values, from the sum and the sum of squares of their offsets from
/// `origin`. All three are already multiplied by 2^scale.
inline Moments moments_around(DoubleDouble origin, double sum, double squares, int64_t count,
                              int scale) {
  const DoubleDouble total = origin * exact_integer(count) + DoubleDouble{sum, 0};
  const double deviations = squares - sum * (sum / static_cast<double>(count));
  return {total.hi, total.lo, deviations > 0 ? deviations : 0, scale};
}

/// The moments of the same values, each taken `times` times.
inline Moments repeated(const Moments& moments, int64_t times) {
  const DoubleDouble sum = sum_of(moments) * exact_integer(times);
  return {sum.hi, sum.lo, moments.squared_deviations * static_cast<double>(times), moments.scale};
}

inline Moments merge_moments(Moments a, int64_t a_count, Moments b, int64_t b_count, int scale) {
  a = rescaled(a, scale);
  b = rescaled(b, scale);
  const DoubleDouble m = exact_integer(a_count);
  const DoubleDouble n = exact_integer(b_count);
  const double gap = (sum_of(b) * m - sum_of(a) * n).hi / (m.hi * n.hi);
  const double between = gap * gap * (m.hi * n.hi / (m.hi + n.hi));
  const DoubleDouble sum = sum_of(a) + sum_of(b);
  return {sum.hi, sum.lo, a.squared_deviations + b.squared_deviations + between, scale};
}

inline double mean_of(const Moments& moments, int64_t count) {
  return __builtin_ldexp((sum_of(moments) / exact_integer(count)).hi, -moments.scale);
}

/// The standard deviation divided by `divisor`, which can bring one past 1.8e308 into range.
inline double stddev_of(const Moments& moments, int64_t count, double divisor = 1) {
  const double variance = moments.squared_deviations / static_cast<double>(count - 1);
  return __builtin_ldexp(__builtin_sqrt(variance) / divisor, -moments.scale);
}

LOVELY_END_DETAIL
