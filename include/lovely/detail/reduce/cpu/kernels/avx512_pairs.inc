// Judges finite pairs as pairs.inc does, with masks for the mismatches and the tail.

template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<double> doubles_at(const char* data, __mmask8 present) {
  if constexpr (std::is_same_v<Lane, float>)
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(present, data));
  return _mm512_maskz_loadu_pd(present, data);
}

struct FinitePairJudge {
  Vec<double> rtol, atol, absolute, relative, mismatch_absolute, mismatch_relative, largest,
      error_squares, expected_squares;
  int64_t mismatches;

  /// Of a NaN and a number, these maxima give the second, so 0 / 0 is passed over.
  LOVELY_LEAF LOVELY_TARGET void add(Vec<double> actual, Vec<double> expected) {
    const Vec<double> error = _mm512_abs_pd(actual - expected);
    const Vec<double> size = _mm512_abs_pd(expected);
    const Vec<double> ratio = error / size;
    const __mmask8 is_mismatch = _mm512_cmp_pd_mask(error, atol + rtol * size, _CMP_GT_OQ);
    mismatches += __builtin_popcount(is_mismatch);
    absolute = _mm512_max_pd(error, absolute);
    relative = _mm512_max_pd(ratio, relative);
    mismatch_absolute =
        _mm512_mask_max_pd(mismatch_absolute, is_mismatch, error, mismatch_absolute);
    mismatch_relative =
        _mm512_mask_max_pd(mismatch_relative, is_mismatch, ratio, mismatch_relative);
    largest = _mm512_max_pd(size, largest);
    error_squares += error * error;
    expected_squares += size * size;
  }
};

template <class Lane>
LOVELY_KERNEL LOVELY_TARGET PairBlock judge_finite_pairs(Block actual, Block expected,
                                                         Closeness closeness) {
  FinitePairJudge judge{};
  judge.rtol = splat(closeness.rtol);
  judge.atol = splat(closeness.atol);
  size_t done = 0;
  for (; done + 8 <= actual.count; done += 8) {
    prefetch(actual, 8);
    prefetch(expected, 8);
    judge.add(doubles_at<Lane>(actual.data + done * sizeof(Lane), 0xff),
              doubles_at<Lane>(expected.data + done * sizeof(Lane), 0xff));
  }
  const auto rest =
      static_cast<__mmask8>(first_lanes(actual.count - done));  // Pairs of zeros change nothing.
  judge.add(doubles_at<Lane>(actual.data + done * sizeof(Lane), rest),
            doubles_at<Lane>(expected.data + done * sizeof(Lane), rest));
  return {judge.mismatches,
          0,
          0,
          _mm512_reduce_max_pd(judge.mismatches > 0 ? judge.mismatch_absolute : judge.absolute),
          _mm512_reduce_max_pd(judge.mismatches > 0 ? judge.mismatch_relative : judge.relative),
          _mm512_reduce_max_pd(judge.largest),
          _mm512_reduce_add_pd(judge.error_squares),
          _mm512_reduce_add_pd(judge.expected_squares)};
}
