// What the counts of a Stats say about its values.
#pragma once

#include <cmath>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

inline int64_t inf_count(const Stats& stats) { return stats.pos_inf + stats.neg_inf; }

inline int64_t value_count(const Stats& stats) {
  return stats.finite + stats.nan + inf_count(stats);
}

inline bool has_nan(const Stats& stats) { return stats.nan > 0; }
inline bool has_inf(const Stats& stats) { return inf_count(stats) > 0; }
inline bool has_nan_or_inf(const Stats& stats) { return has_nan(stats) || has_inf(stats); }

inline bool is_all_zeros(const Stats& stats) {
  return value_count(stats) >= 2 && stats.zeros == value_count(stats);
}

/// Of the finite values; 0 if there are none.
inline double root_mean_square(const Stats& stats) {
  const auto count = static_cast<double>(stats.finite);
  const double spread = stats.finite > 1 ? *stats.stddev() * std::sqrt((count - 1) / count) : 0;
  return std::hypot(stats.mean().value_or(0), spread);
}

LOVELY_END_DETAIL
