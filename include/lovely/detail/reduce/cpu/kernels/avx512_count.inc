// The second pass over floats and doubles. The positions are AVX2's, so its rulers hold.

/// The positions of 32 lanes, in any order.
template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<uint16_t> positions(const char* bytes, const Ruler& ruler) {
  const auto* data = reinterpret_cast<const Lane*>(bytes);
  __m512i halves[2];
#pragma GCC unroll 2
  for (size_t i = 0; i < 2; ++i, data += 16) {
    Vec<float> x;
    if constexpr (std::is_same_v<Lane, float>) {
      x = _mm512_loadu_ps(data);
    } else {
      x = _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(_mm512_loadu_pd(data))),
                             _mm512_cvtpd_ps(_mm512_loadu_pd(data + 8)), 1);
    }
    halves[i] = _mm512_cvttps_epi32(_mm512_fmadd_ps(x, splat(ruler.scale), splat(ruler.offset)));
  }
  return Vec<uint16_t>(_mm512_packus_epi32(halves[0], halves[1]));
}

LOVELY_LEAF LOVELY_TARGET bool has_doubt(Vec<uint16_t> low, Vec<uint16_t> high) {
  constexpr uint16_t kFraction = (1U << avx2::kFractionBits) - 1;
  const __m512i to_next_mark =
      _mm512_min_epu16(__m512i(~low & kFraction), __m512i(~high & kFraction));
  return _mm512_testn_epi16_mask(to_next_mark, to_next_mark) != 0;
}

/// The bins of `low` go to the even bytes, and those of `high` to the odd ones.
LOVELY_LEAF LOVELY_TARGET Vec<uint8_t> bins_of(Vec<uint16_t> low, Vec<uint16_t> high) {
  static_assert(avx2::kFractionBits == 12);
  return Vec<uint8_t>(low >> 12 | (high >> 4 & 0x0f00));
}

LOVELY_LEAF LOVELY_TARGET Vec<uint8_t> look_up(Vec<uint8_t> table, Vec<uint8_t> bins) {
  return Vec<uint8_t>(_mm512_shuffle_epi8(__m512i(table), __m512i(bins)));
}

#include "lovely/detail/reduce/cpu/kernels/positions.inc"
