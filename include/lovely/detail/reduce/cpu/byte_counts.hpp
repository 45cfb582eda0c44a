// Counts how often each byte occurs in host memory. Includes no LibTorch header.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"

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

using ByteCounts = std::array<int64_t, 256>;

inline ByteCounts count_bytes(const Strided& memory, Parallel parallel) {
  ByteCounts counts{};
  std::mutex mutex;
  Tasks(memory.count()).run(parallel, [&](size_t /*index*/, Range range) {
    ByteTables tables{};
    BlockReader reader(memory, range, 1, nullptr);
    for (Block block = reader.next(); block.count > 0; block = reader.next())
      tally_bytes(block, tables);
    const std::lock_guard<std::mutex> lock(mutex);
    for (size_t byte = 0; byte < counts.size(); ++byte) {
      int64_t count = 0;
#pragma GCC unroll 8
      for (const auto& table : tables.counts) count += table[byte];
      counts[byte] += count;
    }
  });
  return counts;
}

LOVELY_END_DETAIL
