// One-byte dtypes have 256 values. Counting each takes one read, and everything else follows.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>

#include "lovely/detail/reduce/cpu/blocks.hpp"

LOVELY_BEGIN_DETAIL

using ByteCounts = std::array<int64_t, 256>;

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

inline ByteCounts count_bytes(const Strided& memory, Parallel parallel) {
  ByteCounts total{};
  std::mutex mutex;
  Tasks(memory.count()).run(parallel, [&](size_t /*index*/, Range range) {
    ByteTables tables{};
    BlockReader reader(memory, range, 1, nullptr);
    for (Block block = reader.next(); block.count > 0; block = reader.next()) {
      tally_bytes(block, tables);
    }
    const std::lock_guard<std::mutex> lock(mutex);
    for (const auto& table : tables.counts) {
      for (size_t byte = 0; byte < total.size(); ++byte) total[byte] += table[byte];
    }
  });
  return total;
}

LOVELY_END_DETAIL
