// Counts host values into any number of bins, in one read. Includes no LibTorch header.
//
// A value's cell in a fine, even grid is cheap to compute. That rounds, but it never decreases as
// the value grows, so each edge in an earlier cell is below the value. Only the edges in the
// value's own cell are left to compare, and most cells have none.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <type_traits>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"

LOVELY_BEGIN_DETAIL

/// Adds each lane of a block to `bins`, of which there is one more than there are edges. NaN goes
/// to the lowest.
using BinCounter = std::function<void(Block, int64_t* bins)>;

template <class Lane>
class BinFinder {
 public:
  explicit BinFinder(const Edges& edges) : edges_in_earlier_cells_(kCells + 1) {
    for (const Number edge : edges) edges_.push_back(edge_as<Lane>(edge));
    // The bins at both ends get about their share of the grid, which keeps their values away from
    // the cells with edges.
    grid_.first = edges_[0];
    grid_.factor = power_of_two(scale_for(edges[0], edges.back()));
    const double span = offset(edges_.back(), grid_);
    grid_.margin = kCells / (static_cast<double>(edges.size()) + 2);
    grid_.scale = span > 0 ? (kCells - 2 * grid_.margin) / span : 1;
    for (const Lane edge : edges_) ++edges_in_earlier_cells_[cell_of(edge, grid_) + 1];
    std::partial_sum(edges_in_earlier_cells_.begin(), edges_in_earlier_cells_.end(),
                     edges_in_earlier_cells_.begin());
  }

  void operator()(Block block, int64_t* bins) const {
    count(block, grid_, edges_.data(), edges_in_earlier_cells_.data(), bins);
  }

 private:
  static constexpr int kCells = 1 << 13;

  struct Grid {
    Lane first;
    /// Keeps the differences of huge or tiny doubles in range.
    double factor;
    double scale;
    double margin;
  };

  LOVELY_LEAF static double offset(Lane x, const Grid& grid) {
    if constexpr (std::is_same_v<Lane, double>) {
      return x * grid.factor - grid.first * grid.factor;
    } else if constexpr (sizeof(Lane) == 8) {
      const uint64_t above = static_cast<uint64_t>(x) - static_cast<uint64_t>(grid.first);
      return x < grid.first ? -static_cast<double>(0 - above) : static_cast<double>(above);
    } else {
      return static_cast<double>(x) - static_cast<double>(grid.first);
    }
  }

  /// NaN is in cell 0.
  LOVELY_LEAF static size_t cell_of(Lane x, const Grid& grid) {
    const double place = offset(x, grid) * grid.scale + grid.margin;
    const double raised = place > 0 ? place : 0;
    return static_cast<size_t>(static_cast<int>(raised < kCells - 1 ? raised : kCells - 1));
  }

  LOVELY_KERNEL static void count(Block block, Grid grid, const Lane* edges,
                                  const uint32_t* earlier, int64_t* bins) {
    for (size_t i = 0; i < block.count; ++i) {
      const auto x = load<Lane>(block.data + i * sizeof(Lane));
      const size_t cell = cell_of(x, grid);
      uint32_t bin = earlier[cell];
      while (__builtin_expect(bin < earlier[cell + 1], 0) && x >= edges[bin]) ++bin;
      ++bins[bin];
    }
  }

  std::vector<Lane> edges_;
  std::vector<uint32_t> edges_in_earlier_cells_;
  Grid grid_{};
};

/// There is at least one edge. `lane` is that of some Kernels, but not Bool.
inline BinCounter bin_counter(Scalar lane, const Edges& edges) {
  switch (lane) {
    case Scalar::U8:
      return BinFinder<uint8_t>(edges);
    case Scalar::I8:
      return BinFinder<int8_t>(edges);
    case Scalar::I32:
      return BinFinder<int32_t>(edges);
    case Scalar::I64:
      return BinFinder<int64_t>(edges);
    case Scalar::U64:
      return BinFinder<uint64_t>(edges);
    case Scalar::F32:
      return BinFinder<float>(edges);
    default:
      return BinFinder<double>(edges);
  }
}

LOVELY_END_DETAIL
