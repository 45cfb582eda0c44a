// Note [Quiet pairs]
// Most blocks of two close tensors have no mismatch, and no relative error worse than an earlier
// one. Floats can show that, twice as many at a time as doubles and with no division, if each bound
// is lowered by more than they can round.

/// Below the bound by a margin; 0 if it is too small for a float to keep that.
inline float lowered(double bound) {
  return bound < 0x1p-125 ? 0
                          : static_cast<float>((bound < 0x1p127 ? bound : 0x1p127) * (1 - 0x1p-20));
}

/// Both blocks have as many floats, which fill whole vectors. Returns whether they are quiet; then
/// the sums and the absolute error that it has written are all that they add.
LOVELY_KERNEL LOVELY_TARGET bool judge_quiet_pairs(Block actual, Block expected,
                                                   Closeness closeness, double worst_relative,
                                                   PairBlock& block) {
  // A product that underflows can round up by more than the margin, but not by this.
  constexpr float kTiny = std::numeric_limits<float>::min();

  const Vec<float> relative = splat(lowered(worst_relative));
  const Vec<float> rtol = splat(lowered(closeness.rtol));
  const Vec<float> atol = splat(lowered(closeness.atol) - kTiny);
  const Vec<float> largest_float = splat(std::numeric_limits<float>::max());
  Vec<float> excess{};
  Vec<double> largest{};
  Vec<double> errors[2] = {};
  Vec<double> sizes[2] = {};
  for (size_t done = 0; done < actual.count * sizeof(float); done += sizeof excess) {
    prefetch(actual, kLanes<float>);
    prefetch(expected, kLanes<float>);
    const auto ours = load_vector<Vec<float>>(actual.data + done);
    const auto theirs = load_vector<Vec<float>>(expected.data + done);
    const auto error = Vec<float>(Vec<int32_t>(ours - theirs) & INT32_MAX);
    const auto size = Vec<float>(Vec<int32_t>(theirs) & INT32_MAX);
    const Vec<float> tolerated = rtol * size + atol;
    Vec<float> limit = relative * size - kTiny;
    limit = tolerated < limit ? tolerated : limit;
    limit =
        limit < largest_float ? limit : largest_float;  // An error that overflows must not pass.

    // The integers have the same order, and make a limit below zero one that equal values pass.
    const auto bits = Vec<int32_t>(limit);
    const Vec<float> over = error - Vec<float>(bits > 0 ? bits : Vec<int32_t>{});
    excess = over > excess ? over : excess;
    Vec<double> distances[2];
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; ++i) {
      const size_t at = done + i * sizeof excess / 2;
      const Vec<double> right = load_as_doubles(reinterpret_cast<const float*>(expected.data + at));
      const Vec<double> wrong =
          load_as_doubles(reinterpret_cast<const float*>(actual.data + at)) - right;
      errors[i] += wrong * wrong;
      sizes[i] += right * right;
      distances[i] = Vec<double>(Vec<int64_t>(wrong) & INT64_MAX);
    }
    const Vec<double> larger = distances[0] > distances[1] ? distances[0] : distances[1];
    largest = larger > largest ? larger : largest;
  }
  block.worst_absolute = highest_lane<double>(largest);
  block.error_squares = add_lanes<double>(errors[0] + errors[1]);
  block.expected_squares = add_lanes<double>(sizes[0] + sizes[1]);
  // A NaN or an Inf leaves the sum so.
  return highest_lane<float>(excess) == 0 && is_finite(block.error_squares);
}
