// Note [Shifted sums]
// A kernel sums offsets from an origin, and their squares. The variance is their difference, which
// cancels badly when the origin is far from the mean. So each result is checked, and a block that
// fails is scanned again, from the cache, around its own mean. What worked carries over to the
// next block, which makes second scans rare. The origin starts at 0, where small sums are exact.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/double_double.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Turns the successive blocks of one task into Stats.
class BlockStats {
 public:
  /// `kind` is that of the dtype, which a lane may not have.
  BlockStats(const Kernels& kernels, Number::Kind kind) : kernels_(kernels), kind_(kind) {}

  /// Empty if the block must be widened and given to `of`.
  std::optional<Stats> directly(const DirectKernels& direct, Block stored) const {
    if (!direct.can_take(stored) || expect_non_finite_ || origin_.as<double>() != 0)
      return std::nullopt;
    return of_unshifted(direct.scan(stored));
  }

  /// Empty if the values must be scanned again, by `of`.
  std::optional<Stats> of_unshifted(const BlockSums& sums) const {
    if (!is_finite(sums.squares) || (sums.min != sums.max && cancels(sums))) return std::nullopt;
    Stats stats = counts_and_range(sums, static_cast<size_t>(sums.finite));
    if (sums.min != sums.max)
      stats.moments = moments_around({}, sums.sum, sums.squares, sums.finite, 0);
    return stats;
  }

  Stats of(Block block) {
    BlockSums sums = scan(block);
    Stats stats = counts_and_range(sums, block.count);
    if (sums.finite == 0 || sums.min == sums.max) return stats;

    if (const int scale = scale_for(sums.min, sums.max); scale != scale_) {
      scale_ = scale;
      origin_ = Number();
      sums = scan(block);
    }
    for (int tries = 0; tries < 3 && cancels(sums); ++tries) {
      origin_ = mean_estimate(sums);
      sums = scan(block);
    }
    stats.moments = moments_around(scaled(exact_value(origin_), scale_), sums.sum, sums.squares,
                                   sums.finite, scale_);
    return stats;
  }

 private:
  /// Constant values get their moments too.
  Stats counts_and_range(const BlockSums& sums, size_t count) const {
    Stats stats;
    stats.finite = sums.finite;
    stats.pos_inf = sums.pos_inf;
    stats.neg_inf = sums.neg_inf;
    stats.nan = static_cast<int64_t>(count) - sums.finite - sums.pos_inf - sums.neg_inf;
    stats.zeros = sums.zeros;
    if (sums.finite > 0) set_range(stats, in_own_kind(sums.min), in_own_kind(sums.max));
    return stats;
  }

  BlockSums scan(Block block) {
    const Shift shift{origin_, power_of_two(scale_)};
    if (!expect_non_finite_) {
      const BlockSums sums = kernels_.scan_finite(block, shift);
      if (is_finite(sums.squares)) return sums;
    }
    const BlockSums sums = kernels_.scan_any(block, shift);
    expect_non_finite_ = sums.finite != static_cast<int64_t>(block.count);
    return sums;
  }

  Number in_own_kind(Number x) const {
    if (kind_ == Number::Kind::Bool) return Number(x.as<bool>());
    return kind_ == Number::Kind::Unsigned ? Number(x.as<uint64_t>()) : x;
  }

  /// Whether the variance would lose more than 8 bits.
  static bool cancels(const BlockSums& sums) {
    const double explained = sums.sum * (sums.sum / static_cast<double>(sums.finite));
    return !is_finite(sums.squares) || sums.squares > 256 * (sums.squares - explained);
  }

  Number mean_estimate(const BlockSums& sums) const {
    const DoubleDouble offset{sums.sum / static_cast<double>(sums.finite), 0};
    const DoubleDouble mean = scaled(exact_value(origin_), scale_) + offset;
    if (kind_ == Number::Kind::Float) {
      const double inside =
          std::clamp(scaled(mean, -scale_).hi, sums.min.as<double>(), sums.max.as<double>());
      return kernels_.lane_size == sizeof(float) ? Number(static_cast<float>(inside))
                                                 : Number(inside);
    }
    // Counted from the minimum, because a double cannot hold every 64-bit integer.
    const uint64_t range = sums.max.as<uint64_t>() - sums.min.as<uint64_t>();
    const double above = (mean - exact_value(sums.min)).hi + 0.5;
    if (above >= static_cast<double>(range)) return sums.max;
    return above < 1 ? sums.min : integer_above(sums.min, static_cast<uint64_t>(above));
  }

  const Kernels& kernels_;
  Number::Kind kind_;
  Number origin_;
  int scale_ = 0;
  bool expect_non_finite_ = false;
};

LOVELY_END_DETAIL
