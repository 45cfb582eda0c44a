// Note [Shifted sums]
// A kernel sums offsets from an origin, and their squares. The variance is their difference, which
// cancels badly when the origin is far from the mean. So each result is checked, and a block that
// fails is scanned again, from the cache, around its own mean. What worked carries over to the
// next block, which makes second scans rare. The origin starts at 0, where small sums are exact.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/tally.hpp"

LOVELY_BEGIN_DETAIL

/// Turns the successive blocks of one task into Stats.
template <class Lane>
class BlockStats {
 public:
  /// `to_number` gives a lane the kind of the dtype it came from.
  BlockStats(LaneKernels<Lane> kernels, Number (*to_number)(Lane))
      : kernels_(kernels), to_number_(to_number) {}

  Stats of(Block block) {
    BlockSums<Lane> sums = scan(block);
    Stats stats;
    stats.finite = sums.finite;
    stats.pos_inf = sums.pos_inf;
    stats.neg_inf = sums.neg_inf;
    stats.nan = static_cast<int64_t>(block.count) - sums.finite - sums.pos_inf - sums.neg_inf;
    stats.zeros = sums.zeros;
    if (sums.finite == 0) return stats;
    set_range(stats, to_number_(sums.min), to_number_(sums.max));
    if (sums.min == sums.max) return stats;

    if (const int scale = scale_for(*stats.min, *stats.max); scale != scale_) {
      scale_ = scale;
      origin_ = 0;
      sums = scan(block);
    }
    for (int tries = 0; tries < 3 && cancels(sums); ++tries) {
      origin_ = mean_estimate(sums);
      sums = scan(block);
    }
    stats.moments = moments_around(scaled(exact_value(Number(origin_)), scale_), sums.sum,
                                   sums.squares, sums.finite, scale_);
    return stats;
  }

 private:
  BlockSums<Lane> scan(Block block) {
    const Shift<Lane> shift{origin_, power_of_two(scale_)};
    if (!expect_non_finite_) {
      const BlockSums<Lane> sums = kernels_.scan_finite(block, shift);
      if (is_finite(sums.squares)) return sums;
    }
    const BlockSums<Lane> sums = kernels_.scan_any(block, shift);
    expect_non_finite_ = sums.finite != static_cast<int64_t>(block.count);
    return sums;
  }

  /// Whether the variance would lose more than 8 bits.
  static bool cancels(const BlockSums<Lane>& sums) {
    const double explained = sums.sum * (sums.sum / static_cast<double>(sums.finite));
    return !is_finite(sums.squares) || sums.squares > 256 * (sums.squares - explained);
  }

  Lane mean_estimate(const BlockSums<Lane>& sums) const {
    const DoubleDouble offset{sums.sum / static_cast<double>(sums.finite), 0};
    const DoubleDouble mean = scaled(exact_value(Number(origin_)), scale_) + offset;
    if constexpr (std::is_floating_point_v<Lane>) {
      const double low = sums.min;
      const double high = sums.max;
      return static_cast<Lane>(std::clamp(scaled(mean, -scale_).hi, low, high));
    } else {
      // Counted from the minimum, because a double cannot hold every 64-bit integer.
      const auto low = static_cast<uint64_t>(sums.min);
      const uint64_t range = static_cast<uint64_t>(sums.max) - low;
      const double above = (mean - exact_value(Number(sums.min))).hi + 0.5;
      if (above >= static_cast<double>(range)) return sums.max;
      return above < 1 ? sums.min : static_cast<Lane>(low + static_cast<uint64_t>(above));
    }
  }

  LaneKernels<Lane> kernels_;
  Number (*to_number_)(Lane);
  Lane origin_ = 0;
  int scale_ = 0;
  bool expect_non_finite_ = false;
};

LOVELY_END_DETAIL
