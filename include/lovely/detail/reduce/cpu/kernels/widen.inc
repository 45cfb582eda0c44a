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
