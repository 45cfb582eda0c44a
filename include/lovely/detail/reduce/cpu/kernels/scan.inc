// The first pass over lanes of 4 and 8 bytes: counts, range and sums.

/// x - origin in double, rounded once. AVX2 cannot convert 64-bit integers, so each 32-bit half
/// becomes the mantissa of a double, whose fixed exponent cancels in the subtraction.
template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<double> integer_offsets(Vec<Lane> x, Vec<Lane> origin) {
  constexpr uint64_t kHigh = 0x4530000000000000 | (std::is_signed_v<Lane> ? 0x80000000 : 0);
  constexpr uint64_t kLow = 0x4330000000000000;
  const auto a = Vec<uint64_t>(x);
  const auto b = Vec<uint64_t>(origin);
  return (Vec<double>((a >> 32) ^ kHigh) - Vec<double>((b >> 32) ^ kHigh)) +
         (Vec<double>((a & 0xffffffff) | kLow) - Vec<double>((b & 0xffffffff) | kLow));
}

/// Running sums of offsets, in double whatever the lane: a float's square cannot overflow there.
template <class Lane>
struct OffsetSums {
  Vec<double> low_sum, low_squares, high_sum, high_squares;

  /// For lanes of 4 bytes, whose origin is 0. Floats are converted as they are loaded, which spares
  /// splitting a vector.
  LOVELY_LEAF LOVELY_TARGET void add_unshifted(const char* data) {
    Vec<double> low{};
    Vec<double> high{};
    if constexpr (std::is_same_v<Lane, float>) {
      low = load_as_doubles(reinterpret_cast<const float*>(data));
      high = load_as_doubles(reinterpret_cast<const float*>(data) + kLanes<double>);
    } else if constexpr (sizeof(Lane) == 4) {
      low = low_doubles(load_vector<Vec<Lane>>(data));
      high = high_doubles(load_vector<Vec<Lane>>(data));
    }
    low_sum += low;
    low_squares += low * low;
    high_sum += high;
    high_squares += high * high;
  }

  /// Lanes of 4 bytes skip their subtractions unless `kShifted`.
  template <bool kShifted>
  LOVELY_LEAF LOVELY_TARGET void add(Vec<Lane> x, Vec<Lane> origin, Vec<double> scale) {
    Vec<double> low;
    if constexpr (sizeof(Lane) == 4) {
      low = low_doubles(x);
      Vec<double> high = high_doubles(x);
      if constexpr (kShifted) {
        low -= low_doubles(origin);
        high -= low_doubles(origin);
      }
      high_sum += high;
      high_squares += high * high;
    } else if constexpr (std::is_same_v<Lane, double>) {
      low = x * scale - origin * scale;
    } else {
      low = integer_offsets<Lane>(x, origin);
    }
    low_sum += low;
    low_squares += low * low;
  }
};

template <class Lane, bool kSkipNonFinite>
struct Scanner {
  Vec<Lane> origin, min, max;
  Vec<double> scale;
  Mask<Lane> zeros, finite, pos_inf, neg_inf;
  OffsetSums<Lane> sums;

  template <bool kShifted = true>
  LOVELY_LEAF LOVELY_TARGET void add(Vec<Lane> x, OffsetSums<Lane>& into) {
    zeros -= x == 0;
    if constexpr (kSkipNonFinite) {
      const auto inf = splat(static_cast<Lane>(__builtin_inf()));
      const Mask<Lane> is_finite = x - x == 0;
      finite -= is_finite;
      pos_inf -= x == inf;
      neg_inf -= x == -inf;
      into.template add<kShifted>(is_finite ? x : origin, origin, scale);
      x = Vec<Lane>(Mask<Lane>(x) | ~is_finite);  // A NaN, which min and max pass over.
    } else {
      into.template add<kShifted>(x, origin, scale);
    }
    min = x < min ? x : min;
    max = x > max ? x : max;
  }

  /// For lanes of 4 bytes, whose origin is 0.
  LOVELY_LEAF LOVELY_TARGET void add_unshifted(const char* data, OffsetSums<Lane>& into) {
    if constexpr (kSkipNonFinite) return add<false>(load_vector<Vec<Lane>>(data), into);
    into.add_unshifted(data);
    const auto x = load_vector<Vec<Lane>>(data);
    zeros -= x == 0;
    min = x < min ? x : min;
    max = x > max ? x : max;
  }

  /// Adds the first `count` lanes at `data`, fewer than a vector.
  LOVELY_LEAF LOVELY_TARGET void add_tail(const char* data, size_t count) {
    Scanner padded = *this;
    Vec<Lane> x = origin;
    Mask<Lane> present{};
    for (size_t lane = 0; lane < count; ++lane) {
      x[lane] = load<Lane>(data + lane * sizeof(Lane));
      present[lane] = -1;
    }
    padded.add(x, padded.sums);
    sums = padded.sums;  // The padding is the origin, so it adds nothing.
    pos_inf = padded.pos_inf;
    neg_inf = padded.neg_inf;
    min = present ? padded.min : min;
    max = present ? padded.max : max;
    zeros = present ? padded.zeros : zeros;
    finite = present ? padded.finite : finite;
  }
};

template <class Lane, bool kSkipNonFinite>
LOVELY_KERNEL LOVELY_TARGET BlockSums scan(Block block, Shift shift) {
  constexpr Lane kHighest = std::numeric_limits<Lane>::max();
  constexpr Lane kLowest = std::numeric_limits<Lane>::lowest();
  Scanner<Lane, kSkipNonFinite> scanner{splat(shift.origin.as<Lane>()),
                                        splat(kHighest),
                                        splat(kLowest),
                                        splat(shift.scale),
                                        {},
                                        {},
                                        {},
                                        {},
                                        {}};
  const char* data = block.data;
  size_t left = block.count / kLanes<Lane>;
  // The usual case gets a leaner loop, which asks for one cache line at each step.
  if (sizeof(Lane) == 4 && block.ahead_step <= sizeof(Lane) && shift.origin.as<Lane>() == 0) {
    // Each sum waits for the one before it, so every second vector has sums of its own.
    OffsetSums<Lane> others{};
    for (; left >= 2; left -= 2, data += 2 * sizeof(Vec<Lane>)) {
      prefetch(block, 2 * kLanes<Lane>);
      scanner.add_unshifted(data, scanner.sums);
      scanner.add_unshifted(data + sizeof(Vec<Lane>), others);
    }
    scanner.sums.low_sum += others.low_sum + others.high_sum;
    scanner.sums.low_squares += others.low_squares + others.high_squares;
  }
  for (; left > 0; --left, data += sizeof(Vec<Lane>)) {
    prefetch(block, kLanes<Lane>);
    scanner.add(load_vector<Vec<Lane>>(data), scanner.sums);
  }
  if (block.count % kLanes<Lane> != 0) scanner.add_tail(data, block.count % kLanes<Lane>);

  return {Number(lowest_lane<Lane>(scanner.min)),
          Number(highest_lane<Lane>(scanner.max)),
          kSkipNonFinite ? add_counters(scanner.finite) : static_cast<int64_t>(block.count),
          add_counters(scanner.pos_inf),
          add_counters(scanner.neg_inf),
          add_counters(scanner.zeros),
          add_lanes<double>(scanner.sums.low_sum + scanner.sums.high_sum),
          add_lanes<double>(scanner.sums.low_squares + scanner.sums.high_squares)};
}
