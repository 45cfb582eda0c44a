// Judges pairs of values against a tolerance, in double.

template <bool kSkipNonFinite>
struct PairJudge {
  Vec<double> rtol, atol;
  Mask<double> equal_nan, mismatches, nan_mismatches, other_mismatches;
  Vec<double> absolute, relative, mismatch_absolute, mismatch_relative, largest, error_squares,
      expected_squares;

  /// A NaN in `x` is passed over.
  LOVELY_LEAF LOVELY_TARGET static void raise(Vec<double>& highest, Vec<double> x) {
    highest = x > highest ? x : highest;
  }
  LOVELY_LEAF LOVELY_TARGET static Vec<double> masked(Vec<double> x, Mask<double> keep) {
    return Vec<double>(Mask<double>(x) & keep);
  }

  LOVELY_LEAF LOVELY_TARGET void add(Vec<double> actual, Vec<double> expected) {
    Mask<double> keep = INT64_MAX - Mask<double>{};  // This takes off the sign.
    if constexpr (kSkipNonFinite) {
      // The difference is NaN unless the value is finite.
      // NOLINTNEXTLINE(misc-redundant-expression)
      const Mask<double> is_finite = (actual - actual) + (expected - expected) == 0;
      const Mask<double> actual_nan = actual != actual;        // NOLINT(misc-redundant-expression)
      const Mask<double> expected_nan = expected != expected;  // NOLINT(misc-redundant-expression)
      nan_mismatches -= (actual_nan | expected_nan) & ~(actual_nan & expected_nan & equal_nan);
      other_mismatches -= ~(is_finite | actual_nan | expected_nan | (actual == expected));
      keep &= is_finite;
    }
    const Vec<double> error = masked(actual - expected, keep);
    const Vec<double> size = masked(expected, keep);
    const Vec<double> ratio = error / size;
    const Mask<double> is_mismatch = error > atol + rtol * size;
    mismatches -= is_mismatch;
    raise(absolute, error);
    raise(relative, ratio);
    raise(mismatch_absolute, masked(error, is_mismatch));
    raise(mismatch_relative, masked(ratio, is_mismatch));
    raise(largest, size);
    error_squares += error * error;
    expected_squares += size * size;
  }
};

template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<double> doubles_at(const char* data) {
  if constexpr (std::is_same_v<Lane, float>) {
    return load_as_doubles(reinterpret_cast<const float*>(data));
  } else {
    return load_vector<Vec<double>>(data);
  }
}

/// Both blocks have as many lanes, of float or of double. Unless `kSkipNonFinite`, a value that is
/// not finite spoils the result, and `error_squares` shows that.
template <class Lane, bool kSkipNonFinite>
LOVELY_KERNEL LOVELY_TARGET PairBlock judge_pairs(Block actual, Block expected,
                                                  Closeness closeness) {
  constexpr size_t kStep = kLanes<double> * sizeof(Lane);
  PairJudge<kSkipNonFinite> judge{};
  judge.rtol = splat(closeness.rtol);
  judge.atol = splat(closeness.atol);
  judge.equal_nan -= closeness.equal_nan ? 1 : 0;
  const size_t bytes = actual.count * sizeof(Lane);
  size_t done = 0;
  for (; done + kStep <= bytes; done += kStep) {
    prefetch(actual, kLanes<double>);
    prefetch(expected, kLanes<double>);
    judge.add(doubles_at<Lane>(actual.data + done), doubles_at<Lane>(expected.data + done));
  }
  if (done < bytes) {
    char tails[2][kStep] = {};  // Pairs of zeros change nothing.
    __builtin_memcpy(tails[0], actual.data + done, bytes - done);
    __builtin_memcpy(tails[1], expected.data + done, bytes - done);
    judge.add(doubles_at<Lane>(tails[0]), doubles_at<Lane>(tails[1]));
  }
  const int64_t mismatches = add_counters(judge.mismatches);
  return {mismatches,
          add_counters(judge.nan_mismatches),
          add_counters(judge.other_mismatches),
          highest_lane<double>(mismatches > 0 ? judge.mismatch_absolute : judge.absolute),
          highest_lane<double>(mismatches > 0 ? judge.mismatch_relative : judge.relative),
          highest_lane<double>(judge.largest),
          add_lanes<double>(judge.error_squares),
          add_lanes<double>(judge.expected_squares)};
}
