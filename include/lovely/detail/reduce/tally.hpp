// Building blocks of Stats that every reducer shares.
#pragma once

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Drops the sign of a zero, which would depend on the order of reading.
inline Number without_negative_zero(Number value) {
  return value.kind() == Number::Kind::Float && is_zero(value.as<double>()) ? Number() : value;
}

/// Sets the range, and the moments as well if the values are all the same.
inline void set_range(Stats& stats, Number min, Number max) {
  stats.min = without_negative_zero(min);
  stats.max = without_negative_zero(max);
  if (stats.min != stats.max) return;
  const int scale = scale_for(min, max);
  stats.moments = moments_around(scaled(exact_value(min), scale), 0, 0, stats.finite, scale);
}

/// The statistics, without a histogram, of the same values each taken `times` times.
inline Stats repeated(Stats stats, int64_t times) {
  if (times == 1) return stats;
  for (int64_t* count : {&stats.finite, &stats.nan, &stats.pos_inf, &stats.neg_inf, &stats.zeros}) {
    *count *= times;
  }
  stats.moments = repeated(stats.moments, times);
  return stats;
}

LOVELY_END_DETAIL
