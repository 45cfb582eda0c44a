// What the vector kernels take and give. A "lane" is the type in which they compare values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

/// The instruction sets that have kernels. A processor that has one has those before it.
enum class Isa { Baseline, Avx2, Avx512 };

/// Adjacent lanes, of any alignment, and at most 64 KiB of them.
struct Block {
  const char* data;
  size_t count;
  /// Memory that is needed next. A kernel asks for it as it goes, `ahead_step` bytes for each
  /// lane. An integer, because it may lie past the end of the data.
  uintptr_t ahead = 0;
  size_t ahead_step = 0;
};

/// Sums are of x * scale - origin * scale. A lane holds the origin exactly, and the scale is 1 for
/// all lanes but double.
struct Shift {
  Number origin;
  double scale = 1;
};

struct BlockSums {
  Number min;
  Number max;
  int64_t finite = 0;
  int64_t pos_inf = 0;
  int64_t neg_inf = 0;
  int64_t zeros = 0;
  double sum = 0;
  double squares = 0;
};

/// Maps a value to its place in the histogram; see Note [Rulers].
struct Ruler {
  /// 64-bit integers first become (x - base) >> shift.
  uint64_t base = 0;
  int shift = 0;
  float scale = 0;
  float offset = 0;
};

/// The line's edges, as a lane holds them exactly; see Note [Binning].
struct Binning {
  Edges edges;
  std::optional<Ruler> ruler;
};

/// Two values are close if their distance is at most atol + rtol × |expected|.
struct Closeness {
  double rtol;
  double atol;
  bool equal_nan;
};

/// What a kernel finds in a block of pairs. All but the counts are of the finite pairs only.
struct PairBlock {
  int64_t finite_mismatches = 0;
  int64_t nan_mismatches = 0;
  int64_t inf_mismatches = 0;
  /// Among the finite mismatches; if there are none, among all pairs.
  double worst_absolute = 0;
  double worst_relative = 0;
  double largest_expected = 0;
  double error_squares = 0;
  double expected_squares = 0;
};

/// Of floats, with no shift. If one of them is not finite, neither is `squares`.
struct FloatSums {
  float min = std::numeric_limits<float>::max();
  float max = std::numeric_limits<float>::lowest();
  int64_t zeros = 0;
  double sum = 0;
  double squares = 0;
};

/// See Note [Quiet pairs].
using JudgeQuietPairs = bool (*)(Block actual, Block expected, Closeness, double worst_relative,
                                 PairBlock&, FloatSums* of_both);

/// Converts a block of stored elements to lanes.
using Widen = void (*)(Block, char* lanes);

/// Quicker kernels for some encodings that are otherwise widened. They take the stored elements,
/// which must fill whole vectors.
struct DirectKernels {
  bool can_take(Block stored) const { return scan != nullptr && stored.count % 32 == 0; }

  /// As `scan_finite`, with no shift.
  BlockSums (*scan)(Block) = nullptr;
  /// Turns the edges of values in [min, max] into what `count` takes. All values must be finite.
  Binning (*make_binning)(const Edges&, Number min, Number max) = nullptr;
  void (*count)(Block, const Binning&, int64_t* counts) = nullptr;
};

inline constexpr size_t kFewEdges = 31;

/// One instruction set's kernels for one encoding.
struct Kernels {
  size_t lane_size = 0;
  /// The fast scan, which assumes that all values are finite. If one is not, neither is `squares`.
  BlockSums (*scan_finite)(Block, Shift) = nullptr;
  /// Leaves out NaN and Inf, and counts them.
  BlockSums (*scan_any)(Block, Shift) = nullptr;
  /// Adds to counts[i] the number of values at or above edge i.
  void (*count_edges)(Block, const Binning&, int64_t* counts) = nullptr;
  /// A ruler that is proven for values in [min, max], if there is one. May be null.
  std::optional<Ruler> (*make_ruler)(const Edges&, Number min, Number max) = nullptr;
  /// Null where the elements are lanes already.
  Widen widen = nullptr;
  /// Converts complex64 elements to the lanes of float64.
  Widen widen_complex64 = nullptr;
  /// The type of the lanes.
  Scalar lane = Scalar::F32;
  /// As `count_edges`, for up to kFewEdges edges. Only lanes of floats may have it.
  void (*count_few_edges)(Block, const float* edges, size_t edge_count, int64_t* counts) = nullptr;
};

LOVELY_END_DETAIL
