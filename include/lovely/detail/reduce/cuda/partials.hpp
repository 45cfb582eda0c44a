// The host's side of the kernels: their arguments and their results. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cuda/kernel_text.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Turns the innermost dimension into aligned packets, if the layout allows.
inline void pack(cuda_kernel::Array& array, int64_t element_size) {
  constexpr int64_t kPacket = cuda_kernel::kPacketBytes;
  const int64_t per_packet = kPacket / element_size;
  const auto misalignment = static_cast<int64_t>(reinterpret_cast<uintptr_t>(array.data) % kPacket);
  if (array.steps[0] != element_size || array.sizes[0] < 2 * per_packet ||
      misalignment % element_size != 0)
    return;
  if (array.rank == 1) {
    array.head = static_cast<int>((kPacket - misalignment) % kPacket / element_size);
    array.tail = static_cast<int>((array.count - array.head) % per_packet);
  } else {
    const auto is_aligned = [](int64_t step) { return step % kPacket == 0; };
    if (misalignment != 0 || array.sizes[0] % per_packet != 0 ||
        !std::all_of(array.steps + 1, array.steps + array.rank, is_aligned))
      return;
  }
  array.is_packed = 1;
  array.data += array.head * element_size;
  array.count = (array.count - array.head) / per_packet;
  array.sizes[0] = (array.sizes[0] - array.head) / per_packet;
  array.steps[0] = kPacket;
}

inline cuda_kernel::Array kernel_array(const Strided& memory) {
  cuda_kernel::Array array{};
  array.data = memory.address(0);
  array.count = memory.count();
  array.rank = static_cast<int>(std::max<size_t>(memory.rank(), 1));
  for (size_t dim = 0; dim < static_cast<size_t>(array.rank); ++dim) {
    array.sizes[dim] = memory.dim(dim).size;
    array.steps[dim] = memory.dim(dim).step;
  }
  pack(array, static_cast<int64_t>(memory.element_size()));
  // With 2^shift at or above the size, this multiplier divides any index below 2^63 exactly.
  for (int dim = 0; dim < array.rank; ++dim) {
    while (Wide{1} << array.shifts[dim] < array.sizes[dim]) ++array.shifts[dim];
    array.multipliers[dim] =
        static_cast<uint64_t>((Wide{1} << (63 + array.shifts[dim])) / array.sizes[dim] + 1);
  }
  return array;
}

/// No more blocks than the device runs at once, since a thin second wave would leave it idle.
inline unsigned blocks_for(int64_t count, int processors) {
  constexpr int64_t kPerBlock = int64_t{cuda_kernel::kThreads} * 64;
  return static_cast<unsigned>(std::min<int64_t>(
      (count + kPerBlock - 1) / kPerBlock, int64_t{processors} * cuda_kernel::kBlocksPerProcessor));
}

inline cuda_kernel::GivenEdges kernel_edges(const Edges& edges, Scalar scalar) {
  cuda_kernel::GivenEdges given{1, {}};
  for (size_t i = 0; i < kEdges; ++i) {
    given.bits[i] = !is_floating(scalar) ? edges[i].as<uint64_t>()
                    : scalar == Scalar::F64
                        ? bits_of(edges[i].as<double>())
                        : bits_of(static_cast<double>(edge_as<float>(edges[i])));
  }
  return given;
}

inline Stats stats_of_partials(const cuda_kernel::Partial* partials, size_t blocks, Scalar scalar,
                               int64_t count) {
  const auto number = [&](uint64_t bits) {
    return decode(is_floating(scalar) ? Scalar::F64 : scalar, reinterpret_cast<const char*>(&bits));
  };
  Stats total;
  for (const cuda_kernel::Partial* block = partials; block != partials + blocks; ++block) {
    Stats stats{block->finite, 0, block->pos_inf, block->neg_inf, block->zeros};
    if (block->finite > 0) set_range(stats, number(block->min), number(block->max));
    if (stats.min != stats.max) {
      const int scale = scale_for(*stats.min, *stats.max);
      stats.moments = moments_around(scaled(exact_value(number(block->origin)), scale), block->sum,
                                     block->squares, block->finite, scale);
    }
    total = merge(total, stats);
  }
  total.nan = count - total.finite - total.pos_inf - total.neg_inf;
  return total;
}

inline EdgeCounts counts_of_partials(const cuda_kernel::Partial* partials, size_t blocks) {
  EdgeCounts counts(kEdges);
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t i = 0; i < kEdges; ++i) counts[i] += partials[block].above[i];
  }
  return counts;
}

LOVELY_END_DETAIL
