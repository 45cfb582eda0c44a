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

inline cuda_kernel::Array kernel_array(const Strided& memory) {
  cuda_kernel::Array array{memory.address(0),
                           memory.count(),
                           static_cast<int>(std::max<size_t>(memory.rank(), 1)),
                           {},
                           {}};
  for (size_t dim = 0; dim < static_cast<size_t>(array.rank); ++dim) {
    array.sizes[dim] = memory.dim(dim).size;
    array.steps[dim] = memory.dim(dim).step;
  }
  return array;
}

/// The number of blocks depends on the count alone, so that every card sums in the same order.
inline unsigned blocks_for(int64_t count) {
  constexpr int64_t kPerBlock = int64_t{cuda_kernel::kThreads} * cuda_kernel::kBatch * 4;
  return static_cast<unsigned>(std::min<int64_t>((count + kPerBlock - 1) / kPerBlock, 512));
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
  EdgeCounts counts{};
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t i = 0; i < kEdges; ++i) counts[i] += partials[block].above[i];
  }
  return counts;
}

LOVELY_END_DETAIL
