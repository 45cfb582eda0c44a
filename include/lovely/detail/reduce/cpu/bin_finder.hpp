// Counts host values into any number of bins, in one read. Includes no LibTorch header.
//
// A value's cell in a fine, even grid is cheap to compute. That rounds, but it never decreases as
// the value grows, so each edge in an earlier cell is below the value. Only the edges in the
// value's own cell are left to compare, and most cells have none.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <type_traits>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/vector.hpp"

LOVELY_BEGIN_DETAIL

/// Adds each lane of a block to `bins`, of which there is one more than there are edges. NaN goes
/// to the lowest.
using BinCounter = std::function<void(Block, int64_t* bins)>;

template <class Lane>
class BinFinder {
 public:
  explicit BinFinder(const Edges& edges) {
    edges_.reserve(edges.size());
    for (const Number edge : edges) edges_.push_back(edge_as<Lane>(edge));
    const auto cells = std::clamp<size_t>(32 * edges.size(), 1 << 11, 1 << 16);
    grid_.first = edges_[0];
    grid_.factor = power_of_two(scale_for(edges[0], edges.back()));
    grid_.last_cell = static_cast<Real>(cells - 1);
    // The bins at both ends get about their share of the grid, which keeps their values away from
    // the cells with edges.
    grid_.margin = grid_.last_cell / static_cast<Real>(edges.size() + 2);
    const Real span = offset(edges_.back(), grid_);
    const Real scale = span > 0 ? (grid_.last_cell - 2 * grid_.margin) / span : 1;
    grid_.scale =
        std::clamp(scale, std::numeric_limits<Real>::min(), std::numeric_limits<Real>::max());

    // The cells of the edges come from the same code as those of the values, so they round alike.
    std::vector<int32_t> edge_cells(edges_.size() + 3);
    grid_.find_cells(reinterpret_cast<const char*>(edges_.data()), edges_.size(), grid_,
                     edge_cells.data());
    table_.resize(cells + 3);
    size_t filled = 0;
    const auto fill_until = [&](size_t end, size_t earlier) {
      using Four = typename VectorOf<uint32_t, 16>::type;
      for (; filled < end; filled += 4)
        store(&table_[filled], static_cast<uint32_t>(earlier) + Four{});
      filled = end;
    };
    for (size_t earlier = 0; earlier < edges_.size(); ++earlier) {
      const auto cell = static_cast<size_t>(edge_cells[earlier]);
      if (cell < filled) continue;
      fill_until(cell + 1, earlier);
      table_[cell] |= kHasEdges;
    }
    fill_until(cells, edges_.size());
  }

  void operator()(Block block, int64_t* bins) const {
    constexpr size_t kStep = 256;
    int32_t cells[kStep];
    for (size_t done = 0; done < block.count; done += kStep) {
      const Block piece{block.data + done * sizeof(Lane), std::min(kStep, block.count - done)};
      grid_.find_cells(piece.data, piece.count, grid_, cells);
      count(piece, cells, table_.data(), edges_.data(), edges_.size(), bins);
    }
  }

 private:
  using Real = std::conditional_t<std::is_same_v<Lane, float>, float, double>;

  struct Grid {
    Lane first;
    /// Keeps the differences of huge or tiny doubles in range.
    double factor;
    Real scale;
    Real margin;
    Real last_cell;
    /// It is called through a pointer, so that no copy of it is compiled to round otherwise.
    void (*volatile find_cells)(const char*, size_t, const Grid&, int32_t*) = BinFinder::find_cells;
  };

  static constexpr uint32_t kHasEdges = uint32_t{1} << 31U;

  LOVELY_LEAF static Real offset(Lane x, const Grid& grid) {
    if constexpr (std::is_same_v<Lane, double>) {
      return x * grid.factor - grid.first * grid.factor;
    } else if constexpr (sizeof(Lane) == 8) {
      const uint64_t above = static_cast<uint64_t>(x) - static_cast<uint64_t>(grid.first);
      return x < grid.first ? -static_cast<double>(0 - above) : static_cast<double>(above);
    } else {
      return static_cast<Real>(x) - static_cast<Real>(grid.first);
    }
  }

  /// NaN is in cell 0. `cells` has room for the count rounded up to four.
  LOVELY_KERNEL static void find_cells(const char* lanes, size_t count, const Grid& grid,
                                       int32_t* cells) {
    using Reals = typename VectorOf<Real, 16>::type;
    using Cells = typename VectorOf<int32_t, 64 / sizeof(Real)>::type;
    constexpr size_t kWidth = 16 / sizeof(Real);
    const Reals scale = grid.scale - Reals{};
    const Reals margin = grid.margin - Reals{};
    const Reals last = grid.last_cell - Reals{};
    const Real first = static_cast<Real>(grid.first);
    for (size_t i = 0; i < count; i += kWidth) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(lanes) +
                                                       i * sizeof(Lane) +
                                                       2048));  // NOLINT(performance-no-int-to-ptr)
      Reals offsets{};
      if (std::is_same_v<Lane, float> && i + kWidth <= count) {
        offsets = load<Reals>(lanes + i * sizeof(Lane)) - first;
      } else {
        for (size_t k = 0; k < kWidth && i + k < count; ++k)
          offsets[k] = offset(load<Lane>(lanes + (i + k) * sizeof(Lane)), grid);
      }
      Reals place = offsets * scale + margin;
      place = place > 0 ? place : Reals{};
      store(cells + i, __builtin_convertvector(place < last ? place : last, Cells));
    }
  }

  LOVELY_KERNEL static void count(Block block, const int32_t* cells, const uint32_t* table,
                                  const Lane* edges, size_t edge_count, int64_t* bins) {
#pragma GCC unroll 4
    for (size_t i = 0; i < block.count; ++i) {
      uint32_t bin = table[cells[i]];
      if (__builtin_expect(bin >= kHasEdges, 0)) {
        const auto x = load<Lane>(block.data + i * sizeof(Lane));
        bin -= kHasEdges;
        bin += x >= edges[bin] ? 1 : 0;
        while (bin < edge_count && x >= edges[bin]) ++bin;
      }
      ++bins[bin];
    }
  }

  std::vector<Lane> edges_;
  /// For each cell, the number of edges in earlier ones, and kHasEdges.
  std::vector<uint32_t> table_;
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
