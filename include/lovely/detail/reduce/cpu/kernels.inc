// The vector kernels. Each instruction set includes this text in its own namespace, after defining
// LOVELY_TARGET, Vec<T>, low_doubles, high_doubles and floats_from_halves. Templates cannot serve:
// a function's target attribute cannot depend on a template argument.

template <class T>
inline constexpr size_t kLanes = sizeof(Vec<T>) / sizeof(T);

/// What comparing two Vec<T> gives: -1 in each lane where the comparison holds.
template <class T>
using Mask = Vec<std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;

template <class V>
LOVELY_LEAF LOVELY_TARGET V load_vector(const void* from) {
  V vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
LOVELY_LEAF LOVELY_TARGET Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class Total, class V>
LOVELY_LEAF LOVELY_TARGET Total add_lanes(V vector) {
  Total total = 0;
  for (size_t lane = 0; lane < sizeof vector / sizeof vector[0]; ++lane) total += vector[lane];
  return total;
}

LOVELY_LEAF LOVELY_TARGET void prefetch(Block& block, size_t lanes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(block.ahead));
  block.ahead += block.ahead_step * lanes;
}

/// x - origin in double, rounded once. AVX2 cannot convert 64-bit integers, so each 32-bit half
/// becomes the mantissa of a double, whose fixed exponent cancels in the subtraction.
template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<double> integer_offsets(Vec<Lane> x, Vec<Lane> origin) {
  constexpr uint64_t kHigh = 0x4530000000000000 | (std::is_signed_v<Lane> ? 0x80000000 : 0);
  constexpr uint64_t kLow = 0x4330000000000000;
  const auto a = Vec<uint64_t>(x);
  const auto b = Vec<uint64_t>(origin);
  return (Vec<double>((a >> 32) ^ kHigh) - Vec<double>((b >> 32) ^ kHigh)) +
         (Vec<double>((a & 0xffffffff) | kLow) - Vec<double>((b & 0xffffffff) | kLow));
}

/// Running sums of offsets, in double whatever the lane: a float's square cannot overflow there.
template <class Lane>
struct OffsetSums {
  Vec<double> low_sum, low_squares, high_sum, high_squares;

  LOVELY_LEAF LOVELY_TARGET void add(Vec<Lane> x, Vec<Lane> origin, Vec<double> scale) {
    Vec<double> low;
    if constexpr (sizeof(Lane) == 4) {
      low = low_doubles(x) - low_doubles(origin);
      const Vec<double> high = high_doubles(x) - low_doubles(origin);
      high_sum += high;
      high_squares += high * high;
    } else if constexpr (std::is_same_v<Lane, double>) {
      low = x * scale - origin * scale;
    } else {
      low = integer_offsets<Lane>(x, origin);
    }
    low_sum += low;
    low_squares += low * low;
  }
};

template <class Lane, bool kSkipNonFinite>
struct Scanner {
  Vec<Lane> origin, min, max;
  Vec<double> scale;
  Mask<Lane> zeros, finite, pos_inf, neg_inf;
  OffsetSums<Lane> sums;

  LOVELY_LEAF LOVELY_TARGET void add(Vec<Lane> x) {
    zeros -= x == 0;
    if constexpr (kSkipNonFinite) {
      const auto inf = splat(static_cast<Lane>(__builtin_inf()));
      const Mask<Lane> is_finite = x - x == 0;
      finite -= is_finite;
      pos_inf -= x == inf;
      neg_inf -= x == -inf;
      sums.add(is_finite ? x : origin, origin, scale);
      x = Vec<Lane>(Mask<Lane>(x) | ~is_finite);  // A NaN, which min and max pass over.
    } else {
      sums.add(x, origin, scale);
    }
    min = x < min ? x : min;
    max = x > max ? x : max;
  }

  /// Adds the first `count` lanes at `data`, fewer than a vector.
  LOVELY_LEAF LOVELY_TARGET void add_tail(const char* data, size_t count) {
    Scanner padded = *this;
    Vec<Lane> x = origin;
    Mask<Lane> present{};
    for (size_t lane = 0; lane < count; ++lane) {
      x[lane] = load<Lane>(data + lane * sizeof(Lane));
      present[lane] = -1;
    }
    padded.add(x);
    sums = padded.sums;  // The padding is the origin, so it adds nothing.
    pos_inf = padded.pos_inf;
    neg_inf = padded.neg_inf;
    min = present ? padded.min : min;
    max = present ? padded.max : max;
    zeros = present ? padded.zeros : zeros;
    finite = present ? padded.finite : finite;
  }
};

template <class Lane, bool kSkipNonFinite>
LOVELY_KERNEL LOVELY_TARGET BlockSums<Lane> scan(Block block, Shift<Lane> shift) {
  constexpr Lane kHighest = std::numeric_limits<Lane>::max();
  constexpr Lane kLowest = std::numeric_limits<Lane>::lowest();
  Scanner<Lane, kSkipNonFinite> scanner{
      splat(shift.origin), splat(kHighest), splat(kLowest), splat(shift.scale), {}, {}, {}, {}, {}};
  const char* data = block.data;
  for (size_t left = block.count / kLanes<Lane>; left > 0; --left, data += sizeof(Vec<Lane>)) {
    prefetch(block, kLanes<Lane>);
    scanner.add(load_vector<Vec<Lane>>(data));
  }
  if (block.count % kLanes<Lane> != 0) scanner.add_tail(data, block.count % kLanes<Lane>);

  BlockSums<Lane> result{
      kHighest,
      kLowest,
      kSkipNonFinite ? add_lanes<int64_t>(scanner.finite) : static_cast<int64_t>(block.count),
      add_lanes<int64_t>(scanner.pos_inf),
      add_lanes<int64_t>(scanner.neg_inf),
      add_lanes<int64_t>(scanner.zeros),
      add_lanes<double>(scanner.sums.low_sum + scanner.sums.high_sum),
      add_lanes<double>(scanner.sums.low_squares + scanner.sums.high_squares)};
  const Vec<Lane> min = scanner.min;
  const Vec<Lane> max = scanner.max;
  for (size_t lane = 0; lane < kLanes<Lane>; ++lane) {
    result.min = min[lane] < result.min ? min[lane] : result.min;
    result.max = max[lane] > result.max ? max[lane] : result.max;
  }
  return result;
}

template <class Lane>
LOVELY_KERNEL LOVELY_TARGET void count_edges(Block block, const Lane* edges, int64_t* counts) {
  // Integers have only a strict comparison. An edge is above the minimum, so this cannot wrap.
  constexpr Lane kStep = std::is_integral_v<Lane> ? 1 : 0;
  Vec<Lane> limits[kEdges];
  Mask<Lane> above[kEdges];
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) {
    limits[i] = splat<Lane>(edges[i] - kStep);
    above[i] = Mask<Lane>{};
  }
  const char* data = block.data;
  for (size_t left = block.count / kLanes<Lane>; left > 0; --left, data += sizeof(Vec<Lane>)) {
    prefetch(block, kLanes<Lane>);
    const auto x = load_vector<Vec<Lane>>(data);
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) {
      if constexpr (std::is_integral_v<Lane>) {
        above[i] -= x > limits[i];
      } else {
        above[i] -= x >= limits[i];
      }
    }
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) counts[i] += add_lanes<int64_t>(above[i]);
  for (size_t left = block.count % kLanes<Lane>; left > 0; --left, data += sizeof(Lane)) {
    for (size_t i = 0; i < kEdges; ++i) counts[i] += load<Lane>(data) >= edges[i] ? 1 : 0;
  }
}

/// Converts a vector of 16-bit elements, or of uint32, to the lanes they are compared in.
template <Scalar kScalar>
LOVELY_LEAF LOVELY_TARGET auto widen_vector(const char* from) {
  if constexpr (kScalar == Scalar::F16) {
    return floats_from_halves(from);
  } else if constexpr (kScalar == Scalar::BF16) {
    return zero_extend_16(from) << 16;
  } else if constexpr (kScalar == Scalar::I16) {
    return Vec<int32_t>(zero_extend_16(from) << 16) >> 16;
  } else if constexpr (kScalar == Scalar::U16) {
    return zero_extend_16(from);
  } else {
    return __builtin_convertvector(load_vector<HalfVec<uint32_t>>(from), Vec<uint64_t>);
  }
}

/// Writes whole vectors, so `lanes` needs room for the count rounded up.
template <Scalar kScalar>
LOVELY_KERNEL LOVELY_TARGET void widen(Block block, char* lanes) {
  constexpr size_t kRead = sizeof(Vec<float>) / 2;
  constexpr size_t kSize = size_of(kScalar);
  size_t left = block.count * kSize;
  const char* from = block.data;
  for (; left >= kRead; left -= kRead, from += kRead, lanes += 2 * kRead) {
    const auto wide = widen_vector<kScalar>(from);
    __builtin_memcpy(lanes, &wide, sizeof wide);
  }
  if (left == 0) return;
  char tail[kRead] = {};
  __builtin_memcpy(tail, from, left);
  const auto wide = widen_vector<kScalar>(tail);
  __builtin_memcpy(lanes, &wide, sizeof wide);
}

/// This instruction set's entry points.
struct Kernels {
  template <class Lane>
  static LaneKernels<Lane> for_lane() {
    return {scan<Lane, false>, scan<Lane, std::is_floating_point_v<Lane>>, count_edges<Lane>};
  }

  /// Null for a scalar that is its own lane.
  static Widen widen_for(Scalar scalar) {
    switch (scalar) {
      case Scalar::F16:
        return widen<Scalar::F16>;
      case Scalar::BF16:
        return widen<Scalar::BF16>;
      case Scalar::I16:
        return widen<Scalar::I16>;
      case Scalar::U16:
        return widen<Scalar::U16>;
      case Scalar::U32:
        return widen<Scalar::U32>;
      default:
        return nullptr;
    }
  }
};
