// What a reduction learns about a set of values. Includes no LibTorch header.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/moments_data.hpp"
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
  [[nodiscard]] LOVELY_API std::optional<double> mean() const;

  /// The standard deviation, dividing by n - 1; empty with fewer than two finite values.
  [[nodiscard]] LOVELY_API std::optional<double> stddev() const;
};

/// The statistics of two disjoint sets of values taken together. Deterministic.
///
///     Stats epoch = merge(*first_batch.stats, *second_batch.stats);
///
/// Bins cannot be moved, so the histogram survives only where both have the same range. The
/// counts together must fit an int64.
[[nodiscard]] LOVELY_API Stats merge(const Stats& a, const Stats& b);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/numeric/stats-inl.hpp"
#endif
