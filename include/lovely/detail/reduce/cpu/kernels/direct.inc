// Both passes over finite 16-bit floats and complex64 values, with no buffer of lanes in between.

/// The order of a 16-bit float among its kind, as an integer. -0 is just below 0.
template <class Bits>
LOVELY_LEAF LOVELY_TARGET Bits rank_of(Bits bits) {
  return static_cast<Bits>(bits ^ ((bits >> 15) & 0x7fff));
}

template <Scalar kScalar>
double half_as_double(int bits) {
  const auto half = static_cast<uint16_t>(bits);
  return decode(kScalar, reinterpret_cast<const char*>(&half)).template as<double>();
}

/// The rank of the largest value below an edge, which is not above the largest finite value.
template <Scalar kScalar>
Number half_limit(Number edge) {
  const auto is_below = [&](int rank) {
    return half_as_double<kScalar>(rank < 0 ? rank ^ 0x7fff : rank) < edge.as<double>();
  };
  int above = kScalar == Scalar::F16 ? 0x7c00 : 0x7f80;
  int below = -1 - above;
  while (above - below > 1) {
    const int middle = below + (above - below) / 2;
    (is_below(middle) ? below : above) = middle;
  }
  return Number(int64_t{below});
}

template <Scalar kScalar>
Binning half_binning(const Edges& edges, Number /*min*/, Number /*max*/) {
  Binning binning;
  for (const Number edge : edges) binning.edges.push_back(half_limit<kScalar>(edge));
  return binning;
}

/// The range comes from the bits, which fill a vector with twice as many values as floats do.
template <Scalar kScalar>
LOVELY_KERNEL LOVELY_TARGET BlockSums scan_halves(Block block) {
  Vec<int16_t> lowest = splat<int16_t>(INT16_MAX);
  Vec<int16_t> highest = splat<int16_t>(INT16_MIN);
  Vec<uint16_t> most_negative{};
  Vec<int16_t> not_zero{};
  Vec<double> sums[4] = {};
  Vec<double> squares[4] = {};
  for (const char *data = block.data, *end = data + 2 * block.count; data != end;
       data += sizeof lowest) {
    prefetch(block, kLanes<int16_t>);
    const auto x = load_vector<Vec<int16_t>>(data);
    lowest = x < lowest ? x : lowest;
    highest = x > highest ? x : highest;
    most_negative = Vec<uint16_t>(x) > most_negative ? Vec<uint16_t>(x) : most_negative;
    count_above(not_zero, x & 0x7fff, Vec<int16_t>{});
    const Vec<float> first =
        kScalar == Scalar::F16 ? floats_from_halves(data) : Vec<float>(Vec<uint32_t>(x) << 16);
    const Vec<float> second = kScalar == Scalar::F16 ? floats_from_halves(data + sizeof x / 2)
                                                     : Vec<float>(Vec<uint32_t>(x) & 0xffff0000);
    const Vec<double> wide[4] = {low_doubles(first), high_doubles(first), low_doubles(second),
                                 high_doubles(second)};
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      sums[i] += wide[i];
      squares[i] += wide[i] * wide[i];
    }
  }
  // Where all have one sign, the lowest bits are those of the value nearest to zero.
  const int nearest = lowest_lane<int16_t>(lowest);
  const int top = highest_lane<int16_t>(highest);
  const int bottom = highest_lane<uint16_t>(most_negative);
  const auto count = static_cast<int64_t>(block.count);
  return {Number(half_as_double<kScalar>(bottom >= 0x8000 ? bottom : nearest)),
          Number(half_as_double<kScalar>(top >= 0 ? top : nearest)),
          count,
          0,
          0,
          count - add_counters(not_zero),
          add_lanes<double>((sums[0] + sums[1]) + (sums[2] + sums[3])),
          add_lanes<double>((squares[0] + squares[1]) + (squares[2] + squares[3]))};
}

LOVELY_KERNEL LOVELY_TARGET BlockSums scan_complex64(Block block) {
  Vec<double> lowest = splat(std::numeric_limits<double>::max());
  Vec<double> highest{};
  Vec<double> sum{};
  Vec<double> squares{};
  Vec<int64_t> not_zero{};
  for (const char *data = block.data, *end = data + 8 * block.count; data != end;
       data += sizeof sum) {
    prefetch(block, kLanes<double>);
    const Vec<double> x = squared_magnitudes(data);
    lowest = x < lowest ? x : lowest;
    highest = x > highest ? x : highest;
    count_above(not_zero, x, Vec<double>{});
    sum += roots_to_add(x);
    squares += x;
  }
  const auto count = static_cast<int64_t>(block.count);
  return {Number(__builtin_sqrt(lowest_lane<double>(lowest))),
          Number(__builtin_sqrt(highest_lane<double>(highest))),
          count,
          0,
          0,
          count - add_counters(not_zero),
          add_lanes<double>(sum),
          add_lanes<double>(squares)};
}

/// Counts the keys above each limit: ranks of 16-bit floats as int16_t, or squared magnitudes as
/// double.
template <class Key>
LOVELY_KERNEL LOVELY_TARGET void count_keys(Block block, const Binning& limits, int64_t* counts) {
  Key keys[kEdges];
  for (size_t i = 0; i < kEdges; ++i) keys[i] = limits.edges[i].as<Key>();
  Vec<Key> splats[kEdges];
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) splats[i] = splat(keys[i]);
  Vec<std::conditional_t<sizeof(Key) == 2, int16_t, int64_t>> above[kEdges] = {};
  for (const char *data = block.data, *end = data + sizeof(Key) * block.count; data != end;
       data += sizeof(Vec<Key>)) {
    prefetch(block, kLanes<Key>);
    Vec<Key> x;
    if constexpr (sizeof(Key) == 2) {
      x = rank_of(load_vector<Vec<Key>>(data));
    } else {
      x = squared_magnitudes(data);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) count_above(above[i], x, splats[i]);
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) counts[i] += add_counters(above[i]);
}

inline DirectKernels direct_kernels(Encoding encoding) {
  if (encoding.complex) {
    if (encoding.scalar == Scalar::F32)
      return {scan_complex64, avx2::complex64_binning, avx2::count_complex64};
  } else if (encoding.scalar == Scalar::F16) {
    return {scan_halves<Scalar::F16>, half_binning<Scalar::F16>, count_keys<int16_t>};
  } else if (encoding.scalar == Scalar::BF16) {
    return {scan_halves<Scalar::BF16>, half_binning<Scalar::BF16>, count_keys<int16_t>};
  }
  return {};
}
