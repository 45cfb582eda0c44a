// The second pass over floats and doubles. The positions are AVX2's, so its rulers hold; see
// Note [Rulers]. Each bit of 64 bins becomes a mask, and the counts are population counts of those.

/// The positions of 32 lanes, in any order.
template <class Lane>
LOVELY_LEAF LOVELY_TARGET __m512i positions(const Lane* data, Vec<float> scale, Vec<float> offset) {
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
    halves[i] = _mm512_cvttps_epi32(_mm512_fmadd_ps(x, scale, offset));
  }
  return _mm512_packus_epi32(halves[0], halves[1]);
}

template <class Lane>
LOVELY_KERNEL LOVELY_TARGET void compare_with_edges(const Lane* data, size_t count,
                                                    const Lane* edges, int64_t* counts) {
  for (size_t done = 0; done < count; done += kLanes<Lane>) {
    const uint64_t present = first_lanes(count - done);
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) {
      if constexpr (std::is_same_v<Lane, float>) {
        const auto mask = static_cast<__mmask16>(present);
        counts[i] += __builtin_popcount(_mm512_mask_cmp_ps_mask(
            mask, _mm512_maskz_loadu_ps(mask, data + done), splat(edges[i]), _CMP_GE_OQ));
      } else {
        const auto mask = static_cast<__mmask8>(present);
        counts[i] += __builtin_popcount(_mm512_mask_cmp_pd_mask(
            mask, _mm512_maskz_loadu_pd(mask, data + done), splat(edges[i]), _CMP_GE_OQ));
      }
    }
  }
}

template <class Lane>
LOVELY_KERNEL LOVELY_TARGET void count_edges(Block block, const Binning& binning, int64_t* counts) {
  static_assert(kEdges == 9 && avx2::kFractionBits == 12);
  if (!binning.ruler) return avx2::count_edges<Lane>(block, binning, counts);
  Lane edges[kEdges];
  for (size_t i = 0; i < kEdges; ++i) edges[i] = binning.edges[i].as<Lane>();
  const Vec<float> scale = splat(binning.ruler->scale);
  const Vec<float> offset = splat(binning.ruler->offset);
  const __m512i fraction = _mm512_set1_epi16(0xfff);
  Vec<uint8_t> upper_bytes;
  for (size_t i = 0; i < 64; ++i) upper_bytes[i] = static_cast<uint8_t>(2 * i + 1);
  int64_t above[kEdges] = {};
  const auto* data = reinterpret_cast<const Lane*>(block.data);
  size_t left = block.count;
  for (; left >= 64; left -= 64, data += 64) {
#pragma GCC unroll 8
    for (size_t line = 0; line < sizeof(Lane); ++line) prefetch(block, kLanes<Lane>);
    const __m512i low = positions(data, scale, offset);
    const __m512i high = positions(data + 32, scale, offset);
    const __m512i to_next_mark = _mm512_min_epu16(~low & fraction, ~high & fraction);
    if (__builtin_expect(_mm512_testn_epi16_mask(to_next_mark, to_next_mark) != 0, 0)) {
      compare_with_edges(data, 64, edges, counts);
      continue;
    }
    const __m512i bins = _mm512_permutex2var_epi8(low, __m512i(upper_bytes), high);
    const uint64_t one = _mm512_test_epi8_mask(bins, _mm512_set1_epi8(0x10));
    const uint64_t two = _mm512_test_epi8_mask(bins, _mm512_set1_epi8(0x20));
    const uint64_t four = _mm512_test_epi8_mask(bins, _mm512_set1_epi8(0x40));
    const uint64_t eight = _mm512_movepi8_mask(bins);
    const uint64_t from_four = eight | four;
    const uint64_t masks[kEdges] = {
        from_four | two | one,        from_four | two,      from_four | (two & one),    from_four,
        eight | (four & (two | one)), eight | (four & two), eight | (four & two & one), eight,
        eight & (four | two | one)};
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) above[i] += __builtin_popcountll(masks[i]);
  }
  compare_with_edges(data, left, edges, counts);
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) counts[i] += above[i];
}
