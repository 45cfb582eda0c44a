// What a reduction learns about a set of values. Includes no LibTorch header.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/stats_data.hpp"
#include "lovely/number.hpp"

namespace lovely {

/// Counts of the finite values in ten equal bins over [min, max].
using Histogram = std::array<int64_t, 10>;

/// Statistics of a set of values. All but the first four counts cover the finite ones only.
struct Stats {
  int64_t finite = 0;
  int64_t nan = 0;
  int64_t pos_inf = 0;
  int64_t neg_inf = 0;
  int64_t zeros = 0;
  std::optional<Number> min = std::nullopt;
  std::optional<Number> max = std::nullopt;
  /// Present with more than 50 finite values and min != max, unless switched off.
  std::optional<Histogram> histogram = std::nullopt;
  /// Private: read it through mean() and stddev().
  detail::Moments moments = {};

  /// The mean; empty without a finite value.
  LOVELY_API std::optional<double> mean() const;

  /// The standard deviation, dividing by n - 1; empty with fewer than two finite values.
  LOVELY_API std::optional<double> stddev() const;
};

/// The statistics of two disjoint sets of values taken together. Deterministic.
///
///     Stats epoch = merge(*first_batch.stats, *second_batch.stats);
///
/// Bins cannot be moved, so the histogram survives only where both have the same range. The
/// counts together must fit an int64.
LOVELY_API Stats merge(const Stats& a, const Stats& b);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/float_environment.hpp"
#include "lovely/detail/moments.hpp"

namespace lovely {

LOVELY_API std::optional<double> Stats::mean() const {
  if (finite < 1) return std::nullopt;
  const detail::DefaultFloatEnvironment environment;
  return min && min == max ? min->as<double>() : detail::mean_of(moments, finite);
}

LOVELY_API std::optional<double> Stats::stddev() const {
  if (finite < 2) return std::nullopt;
  const detail::DefaultFloatEnvironment environment;
  return min == max ? 0.0 : detail::stddev_of(moments, finite);
}

LOVELY_API Stats merge(const Stats& a, const Stats& b) {
  Stats both = a.finite > 0 ? a : b;
  both.finite = a.finite + b.finite;
  both.nan = a.nan + b.nan;
  both.pos_inf = a.pos_inf + b.pos_inf;
  both.neg_inf = a.neg_inf + b.neg_inf;
  both.zeros = a.zeros + b.zeros;
  if (!a.min || !a.max || !b.min || !b.max) return both;

  const detail::DefaultFloatEnvironment environment;
  if (detail::is_less(*b.min, *a.min)) both.min = b.min;
  if (detail::is_less(*a.max, *b.max)) both.max = b.max;
  both.moments = detail::merge_moments(a.moments, a.finite, b.moments, b.finite,
                                       detail::scale_for(*both.min, *both.max));
  if (both.histogram && b.histogram && a.min == b.min && a.max == b.max) {
    for (size_t bin = 0; bin < b.histogram->size(); ++bin) {
      (*both.histogram)[bin] += (*b.histogram)[bin];
    }
  } else {
    both.histogram.reset();
  }
  return both;
}

}  // namespace lovely
#endif
