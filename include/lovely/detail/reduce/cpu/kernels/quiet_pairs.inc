// Note [Quiet pairs]
// Most blocks of two close tensors have no mismatch, and no relative error worse than an earlier
// one. Floats can show that, twice as many at a time as doubles and with no division, if each bound
// is lowered by more than they can round. A quiet error must also be under half the expected value:
// the subtraction is then exact, so the floats give the worst absolute error too. The kernel is so
// light that it can scan both tensors for their summaries while it waits for memory.

/// Below the bound by a margin; 0 if it is too small for a float to keep that.
inline float lowered(double bound) {
  return bound < 0x1p-125 ? 0
                          : static_cast<float>((bound < 0x1p127 ? bound : 0x1p127) * (1 - 0x1p-20));
}

/// What `scan_finite` finds in floats, with no shift. The compiler drops what goes unused.
struct FloatScan {
  Vec<float> min, max;
  Vec<int32_t> zeros;
  Vec<double> sum, squares;
  /// The latest vector, and its halves in double.
  Vec<float> x;
  Vec<double> low, high;

  LOVELY_LEAF LOVELY_TARGET void add(const char* data) {
    x = load_vector<Vec<float>>(data);
    low = load_as_doubles(reinterpret_cast<const float*>(data));
    high = load_as_doubles(reinterpret_cast<const float*>(data) + kLanes<double>);
    min = x < min ? x : min;
    max = x > max ? x : max;
    zeros -= x == 0;
    sum += low + high;
    squares += low * low;
    squares += high * high;
  }

  LOVELY_LEAF LOVELY_TARGET void add_to(FloatSums& sums) const {
    const float lowest = lowest_lane<float>(min);
    const float highest = highest_lane<float>(max);
    sums.min = lowest < sums.min ? lowest : sums.min;
    sums.max = highest > sums.max ? highest : sums.max;
    sums.zeros += add_lanes<int32_t>(zeros);
    sums.sum += add_lanes<double>(sum);
    sums.squares += add_lanes<double>(squares);
  }
};

/// Both blocks have as many floats, which fill whole vectors. Returns whether they are quiet; then
/// the sums and the absolute error that it has written are all that they add. With `kScans`, it
/// adds each block to its own of the two `sums`, quiet or not.
template <bool kScans>
LOVELY_KERNEL LOVELY_TARGET bool judge_quiet_pairs(Block actual, Block expected,
                                                   Closeness closeness, double worst_relative,
                                                   PairBlock& block, FloatSums* sums) {
  // A product that underflows can round up by more than the margin, but not by this.
  constexpr float kTiny = std::numeric_limits<float>::min();
  constexpr float kHuge = std::numeric_limits<float>::max();

  const Vec<float> relative = splat(lowered(worst_relative < 0.5 ? worst_relative : 0.5));
  const Vec<float> rtol = splat(lowered(closeness.rtol));
  const Vec<float> atol = splat(lowered(closeness.atol) - kTiny);
  FloatScan ours{splat(kHuge), splat(-kHuge), {}, {}, {}, {}, {}, {}};
  FloatScan theirs = ours;
  Vec<int32_t> room{};
  Vec<int32_t> largest{};
  Vec<double> errors{};
  for (size_t done = 0; done < actual.count * sizeof(float); done += sizeof room) {
    prefetch(actual, kLanes<float>);
    prefetch(expected, kLanes<float>);
    ours.add(actual.data + done);
    theirs.add(expected.data + done);
    const auto size = Vec<float>(Vec<int32_t>(theirs.x) & INT32_MAX);
    const Vec<float> tolerated = rtol * size + atol;
    const Vec<float> no_worse = relative * size - kTiny;

    // The integers have the same order, and make a limit below zero one that equal values pass.
    const auto limit = Vec<int32_t>(tolerated < no_worse ? tolerated : no_worse);
    const Vec<int32_t> error = Vec<int32_t>(ours.x - theirs.x) & INT32_MAX;
    room |= (limit > 0 ? limit : Vec<int32_t>{}) - error;
    largest = error > largest ? error : largest;
    const Vec<double> low = ours.low - theirs.low;
    const Vec<double> high = ours.high - theirs.high;
    errors += low * low;
    errors += high * high;
  }
  block.worst_absolute = highest_lane<float>(Vec<float>(largest));
  block.error_squares = add_lanes<double>(errors);
  block.expected_squares = add_lanes<double>(theirs.squares);
  if constexpr (kScans) {
    ours.add_to(sums[0]);
    theirs.add_to(sums[1]);
  }
  // A NaN or an Inf leaves the sum so.
  return lowest_lane<int32_t>(room) >= 0 && is_finite(block.error_squares);
}
