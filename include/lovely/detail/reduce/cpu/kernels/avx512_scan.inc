// The first pass over finite floats, and the widening that comes before either pass.

/// As the scan of scan.inc, whose sums it has too. Masks count the zeros and read the tail.
LOVELY_KERNEL LOVELY_TARGET BlockSums scan_floats(Block block, Shift shift) {
  // An origin is rare, and would add a subtraction to each sum.
  if (shift.origin.as<float>() != 0 || block.ahead_step > sizeof(float))
    return avx2::scan<float, false>(block, shift);
  Vec<float> min = splat(std::numeric_limits<float>::max());
  Vec<float> max = splat(std::numeric_limits<float>::lowest());
  Vec<double> sums[4] = {};
  Vec<double> squares[4] = {};
  int64_t zeros = 0;
  const auto* data = reinterpret_cast<const float*>(block.data);
  size_t left = block.count;
  for (; left >= 32; left -= 32, data += 32) {
    prefetch(block, 16);
    prefetch(block, 16);
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; ++i) {
      const Vec<float> x = _mm512_loadu_ps(data + 16 * i);
      min = _mm512_min_ps(x, min);
      max = _mm512_max_ps(x, max);
      zeros += __builtin_popcount(_mm512_cmp_ps_mask(x, Vec<float>{}, _CMP_EQ_OQ));
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const Vec<double> x = load_as_doubles(data + 8 * i);
      sums[i] += x;
      squares[i] = _mm512_fmadd_pd(x, x, squares[i]);
    }
  }
  for (size_t done = 0; done < left; done += 8) {
    const auto present = static_cast<__mmask8>(first_lanes(left - done));
    const Vec<float> x = _mm512_maskz_loadu_ps(present, data + done);
    min = _mm512_mask_min_ps(min, present, x, min);
    max = _mm512_mask_max_ps(max, present, x, max);
    zeros += __builtin_popcount(_mm512_mask_cmp_ps_mask(present, x, Vec<float>{}, _CMP_EQ_OQ));
    const Vec<double> wide = _mm512_cvtps_pd(_mm512_castps512_ps256(x));
    sums[0] += wide;
    squares[0] = _mm512_fmadd_pd(wide, wide, squares[0]);
  }
  return {Number(_mm512_reduce_min_ps(min)),
          Number(_mm512_reduce_max_ps(max)),
          static_cast<int64_t>(block.count),
          0,
          0,
          zeros,
          _mm512_reduce_add_pd((sums[0] + sums[1]) + (sums[2] + sums[3])),
          _mm512_reduce_add_pd((squares[0] + squares[1]) + (squares[2] + squares[3]))};
}

template <Scalar kScalar>
LOVELY_LEAF LOVELY_TARGET Vec<float> floats_from(__m256i halves) {
  if constexpr (kScalar == Scalar::F16) return _mm512_cvtph_ps(halves);
  return Vec<float>(Vec<uint32_t>(_mm512_cvtepu16_epi32(halves)) << 16);
}

template <Scalar kScalar>
LOVELY_KERNEL LOVELY_TARGET void widen_halves(Block block, char* lanes) {
  size_t done = 0;
#pragma GCC unroll 4
  for (; done + 16 <= block.count; done += 16)
    _mm512_storeu_ps(lanes + 4 * done,
                     floats_from<kScalar>(load_vector<__m256i>(block.data + 2 * done)));
  const auto rest = static_cast<__mmask16>(first_lanes(block.count - done));
  _mm512_mask_storeu_ps(
      lanes + 4 * done, rest,
      floats_from<kScalar>(_mm256_maskz_loadu_epi16(rest, block.data + 2 * done)));
}
