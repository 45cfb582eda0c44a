// Both passes over bool, int8 and uint8, whose sums are exact in integers.

/// Each stored byte x becomes the signed lane min(x, cap) ^ flip, which is its value less `flip`.
struct ByteKind {
  uint8_t cap;
  uint8_t flip;
};

template <Scalar kScalar>
inline constexpr ByteKind kByteKind{kScalar == Scalar::Bool ? 1 : 255,
                                    kScalar == Scalar::U8 ? 128 : 0};

LOVELY_LEAF LOVELY_TARGET Vec<int8_t> signed_bytes(const char* data, ByteKind kind) {
  const auto x = load_vector<Vec<uint8_t>>(data);
  const Vec<uint8_t> cap = splat(kind.cap);
  return Vec<int8_t>((x < cap ? x : cap) ^ kind.flip);
}

LOVELY_LEAF int byte_value(const char* data, ByteKind kind) {
  const auto x = load<uint8_t>(data);
  return static_cast<int8_t>((x < kind.cap ? x : kind.cap) ^ kind.flip) + kind.flip;
}

LOVELY_KERNEL LOVELY_TARGET BlockSums scan_bytes(Block block, Shift shift, ByteKind kind) {
  constexpr size_t kStep = kLanes<int8_t>;
  const Vec<int8_t> zero = splat(static_cast<int8_t>(kind.flip));
  Vec<int8_t> lowest = splat<int8_t>(INT8_MAX);
  Vec<int8_t> highest = splat<int8_t>(INT8_MIN);
  Vec<int32_t> sums{};
  Vec<int32_t> squares{};  // A block is too short to overflow 32 bits.
  int64_t zeros = 0;
  const char* data = block.data;
  for (size_t left = block.count / kStep; left > 0;) {
    Counters<int8_t> run_zeros{};
    for (size_t run = 0; run < kByteRun && left > 0; ++run, --left, data += kStep) {
      prefetch(block, kStep);
      const Vec<int8_t> x = signed_bytes(data, kind);
      lowest = x < lowest ? x : lowest;
      highest = x > highest ? x : highest;
      run_zeros -= Counters<int8_t>(x == zero);
      const Vec<int16_t> even = Vec<int16_t>(Vec<uint16_t>(x) << 8) >> 8;
      const Vec<int16_t> odd = Vec<int16_t>(x) >> 8;
      sums += dot_pairs(even + odd, splat<int16_t>(1));
      squares += dot_pairs(even, even) + dot_pairs(odd, odd);
    }
    zeros += add_counters(run_zeros);
  }

  const auto origin = shift.origin.as<int64_t>();
  const int64_t lift = kind.flip - origin;
  const int64_t done = data - block.data;
  int64_t sum = add_lanes<int64_t>(sums);
  int64_t square_sum = add_lanes<int64_t>(squares) + 2 * lift * sum + done * lift * lift;
  sum += done * lift;
  int min = lowest_lane<int8_t>(lowest) + kind.flip;
  int max = highest_lane<int8_t>(highest) + kind.flip;
  for (; data < block.data + block.count; ++data) {
    const int x = byte_value(data, kind);
    min = x < min ? x : min;
    max = x > max ? x : max;
    zeros += x == 0 ? 1 : 0;
    sum += x - origin;
    square_sum += (x - origin) * (x - origin);
  }
  return {
      Number(min), Number(max), static_cast<int64_t>(block.count), 0,
      0,           zeros,       static_cast<double>(sum),          static_cast<double>(square_sum)};
}

LOVELY_KERNEL LOVELY_TARGET void count_byte_edges(Block block, const Binning& binning,
                                                  int64_t* counts, ByteKind kind) {
  constexpr size_t kStep = kLanes<int8_t>;
  int edges[kEdges];
  for (size_t i = 0; i < kEdges; ++i) edges[i] = binning.edges[i].as<int>();
  EdgeCounter<int8_t> counter{};
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) {
    counter.limits[i] = splat(static_cast<int8_t>(edges[i] - 1 - kind.flip));
  }
  const char* data = block.data;
  for (size_t left = block.count / kStep; left > 0; counter.move_to(counts)) {
    for (size_t run = 0; run < kByteRun && left > 0; ++run, --left, data += kStep) {
      prefetch(block, kStep);
      counter.add(signed_bytes(data, kind));
    }
  }
  for (; data < block.data + block.count; ++data) {
    for (size_t i = 0; i < kEdges; ++i) counts[i] += byte_value(data, kind) >= edges[i] ? 1 : 0;
  }
}

template <Scalar kScalar>
Kernels byte_kernels() {
  const auto scan = [](Block block, Shift shift) {
    return scan_bytes(block, shift, kByteKind<kScalar>);
  };
  return {1,
          scan,
          scan,
          [](Block block, const Binning& binning, int64_t* counts) {
            count_byte_edges(block, binning, counts, kByteKind<kScalar>);
          },
          nullptr,
          nullptr,
          nullptr,
          kScalar};
}
