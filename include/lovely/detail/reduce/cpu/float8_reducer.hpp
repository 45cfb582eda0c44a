// A float8 has 256 values. Counting each takes one read, and everything else follows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"
#include "lovely/detail/reduce/cpu/byte_counts.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

class Float8Reducer final : public HostReducer {
 public:
  Float8Reducer(Scalar scalar, Parallel parallel) : scalar_(scalar), parallel_(parallel) {}

  void scan(const Strided& memory, int64_t repeats) override {
    const ByteCounts counts = count_bytes(memory, parallel_);
    for (size_t byte = 0; byte < counts_.size(); ++byte) counts_[byte] += counts[byte] * repeats;
  }

  /// Plain sums in double are enough for so few values, with so few digits.
  Stats stats() const override {
    Stats stats;
    double min = infinity();
    double max = -infinity();
    double total = 0;
    for_each_value([&](double x, int64_t count) {
      if (!is_finite(x)) {
        (is_nan(x) ? stats.nan : has_sign(x) ? stats.neg_inf : stats.pos_inf) += count;
        return;
      }
      stats.finite += count;
      stats.zeros += is_zero(x) ? count : 0;
      min = x < min ? x : min;
      max = x > max ? x : max;
      total += x * static_cast<double>(count);
    });
    if (stats.finite == 0) return stats;
    const double mean = total / static_cast<double>(stats.finite);
    stats.moments = {total, 0, 0, 0};
    for_each_value([&](double x, int64_t count) {
      if (!is_finite(x)) return;
      stats.moments.squared_deviations += (x - mean) * (x - mean) * static_cast<double>(count);
    });
    set_range(stats, Number(min), Number(max));
    return stats;
  }

  void count(const Strided& /*memory*/, int64_t /*repeats*/, const Edges& /*edges*/) override {}

  EdgeCounts edge_counts(const Edges& edges) override {
    std::vector<int64_t> bins(edges.size() + 1);
    for_each_value([&](double x, int64_t count) {
      const auto is_reached = [&](Number edge) { return x >= edge.as<double>(); };
      bins[static_cast<size_t>(std::partition_point(edges.begin(), edges.end(), is_reached) -
                               edges.begin())] += count;
    });
    return counts_above(bins);
  }

 private:
  template <class Visit>
  void for_each_value(Visit visit) const {
    for (size_t index = 0; index < counts_.size(); ++index) {
      // Room for the widest scalar, which the compiler cannot rule out.
      const std::array<char, 8> element{static_cast<char>(index)};
      if (counts_[index] > 0) visit(decode(scalar_, element.data()).as<double>(), counts_[index]);
    }
  }

  Scalar scalar_;
  Parallel parallel_;
  ByteCounts counts_{};
};

LOVELY_END_DETAIL
