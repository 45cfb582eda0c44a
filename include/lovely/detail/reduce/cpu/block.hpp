// What the vector kernels take and give. A "lane" is the type in which they compare values.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Adjacent lanes, of any alignment.
struct Block {
  const char* data;
  size_t count;
  /// Memory that is needed next. A kernel asks for it as it goes, `ahead_step` bytes for each
  /// lane. An integer, because it may lie past the end of the data.
  uintptr_t ahead = 0;
  size_t ahead_step = 0;
};

/// Sums are of x * scale - origin * scale. The scale is 1 for all lanes but double.
template <class Lane>
struct Shift {
  Lane origin = 0;
  double scale = 1;
};

template <class Lane>
struct BlockSums {
  Lane min;
  Lane max;
  int64_t finite;
  int64_t pos_inf;
  int64_t neg_inf;
  int64_t zeros;
  double sum;
  double squares;
};

/// One instruction set's kernels for one lane type.
template <class Lane>
struct LaneKernels {
  using Scan = BlockSums<Lane> (*)(Block, Shift<Lane>);
  /// Takes every value for finite. One that is not leaves `squares` not finite.
  Scan scan_finite;
  /// Leaves out NaN and Inf, and counts them.
  Scan scan_any;
  /// Adds to counts[i] the number of values at or above edges[i]; see Note [Binning].
  void (*count_edges)(Block, const Lane* edges, int64_t* counts);
};

/// Converts a block of stored elements to lanes.
using Widen = void (*)(Block, char* lanes);

LOVELY_END_DETAIL
