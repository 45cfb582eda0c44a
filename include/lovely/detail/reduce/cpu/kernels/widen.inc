// Converts stored elements to the lanes that they are compared in.

/// Reads half a vector of stored elements, and gives a whole vector of lanes twice as wide.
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
#pragma GCC unroll 4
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

/// The magnitudes of complex64 elements, in any order. Their squares are exact in double.
LOVELY_KERNEL LOVELY_TARGET void widen_complex64(Block block, char* lanes) {
  const auto* from = reinterpret_cast<const float*>(block.data);
  size_t left = block.count;
  for (; left >= kLanes<double>;
       left -= kLanes<double>, from += 2 * kLanes<double>, lanes += sizeof(Vec<double>)) {
    prefetch(block, kLanes<double>);
    const Vec<double> low = load_as_doubles(from);
    const Vec<double> high = load_as_doubles(from + kLanes<double>);
    const Vec<double> roots = roots_of_pairs(low * low, high * high);
    __builtin_memcpy(lanes, &roots, sizeof roots);
  }
  for (; left > 0; --left, from += 2, lanes += sizeof(double))
    store(lanes, complex_magnitude(load<float>(from), load<float>(from + 1)));
}
