// A float8 has 256 values. Counting each takes one read, and everything else follows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Neighbouring bytes go to different tables, so that equal ones do not wait for each other.
/// The padding keeps a byte's eight counters in different cache sets.
struct ByteTables {
  int64_t counts[8][256 + 8];
};

LOVELY_KERNEL void tally_bytes(Block block, ByteTables& tables) {
  size_t i = 0;
  for (; i + 8 <= block.count; i += 8) {
    const auto word = load<uint64_t>(block.data + i);
#pragma GCC unroll 8
    for (size_t byte = 0; byte < 8; ++byte) ++tables.counts[byte][word >> (8 * byte) & 0xffU];
  }
  for (; i < block.count; ++i) ++tables.counts[0][load<uint8_t>(block.data + i)];
}

class Float8Reducer final : public HostReducer {
 public:
  Float8Reducer(Scalar scalar, Parallel parallel) : scalar_(scalar), parallel_(parallel) {}

  void scan(const Strided& memory, int64_t repeats) override {
    std::mutex mutex;
    Tasks(memory.count()).run(parallel_, [&](size_t /*index*/, Range range) {
      ByteTables tables{};
      BlockReader reader(memory, range, 1, nullptr);
      for (Block block = reader.next(); block.count > 0; block = reader.next()) {
        tally_bytes(block, tables);
      }
      const std::lock_guard<std::mutex> lock(mutex);
      for (size_t byte = 0; byte < counts_.size(); ++byte) {
        int64_t count = 0;
#pragma GCC unroll 8
        for (const auto& table : tables.counts) count += table[byte];
        counts_[byte] += count * repeats;
      }
    });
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
    std::array<double, kEdges> limits{};
    for (size_t i = 0; i < kEdges; ++i) limits[i] = edges[i].as<double>();
    EdgeCounts counts{};
    for_each_value([&](double x, int64_t count) {
      for (size_t i = 0; i < kEdges && x >= limits[i]; ++i) counts[i] += count;
    });
    return counts;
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
  std::array<int64_t, 256> counts_{};
};

LOVELY_END_DETAIL
