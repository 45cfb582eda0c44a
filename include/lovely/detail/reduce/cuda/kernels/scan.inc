// The first fused kernel: counts, range and sums. A block has from 16 to kThreads threads.
// The includer defines LOVELY_DEVICE_CODE: the library quotes this text for NVRTC, and the tests
// compile it to run on CPU threads. So it can hold no preprocessor line.
// clang-format off
LOVELY_DEVICE_CODE(
// Sums of offsets from an origin. The data is read once, so instead of scanning again as in
// Note [Shifted sums], the sums move to the running mean each time that the count doubles.
template <class Lane>
struct Sums {
  static constexpr bool kScaled = kIsFloat<Lane> && sizeof(Lane) == 8;
  Lane min = Limits<Lane>::kHighest, max = Limits<Lane>::kLowest, origin = 0;
  double scale = 1, sum = 0, squares = 0;

  __device__ double offset(Lane x, Lane from) const {
    if constexpr (kScaled) return x * scale - from * scale;
    else if constexpr (sizeof(Lane) == 4) return double(x) - double(from);
    else return x < from ? -double(u64(from) - u64(x)) : double(u64(x) - u64(from));
  }

  // After min or max has changed.
  __device__ void rescale() {
    if constexpr (kScaled) {
      const double wanted = scale_for(min, max);
      const double change = wanted / scale;
      sum *= change;
      squares = squares * change * change;
      scale = wanted;
    }
  }

  __device__ void add(Lane x, bool is_first) {
    if (is_first) origin = x;
    const bool extends = x < min || x > max;
    min = Least()(min, x);
    max = Most()(max, x);
    if (kScaled && extends) rescale();
    const double d = offset(x, origin);
    sum += d;
    squares = fma(d, d, squares);
  }

  // Sums a batch in float32, which is far quicker. Returns false, and adds nothing, if a value is not
  // finite or the squares leave float32's range.
  __device__ bool add_quickly(const Lane* batch) {
    float low = batch[0], high = batch[0], batch_sum = 0, batch_squares = 0;
    LOVELY_UNROLL for (int i = 0; i < kBatch<Lane>; ++i) {
      low = fminf(low, batch[i]);
      high = fmaxf(high, batch[i]);
      const float d = batch[i] - origin;
      batch_sum += d;
      batch_squares = fmaf(d, d, batch_squares);
    }
    const bool is_too_small = batch_squares < 0x1p-80F && (low != origin || high != origin);
    if (!(batch_squares <= Limits<float>::kHighest) || is_too_small) return false;
    min = fminf(min, low);
    max = fmaxf(max, high);
    sum += batch_sum;
    squares += batch_squares;
    return true;
  }

  // The lane nearest to `from` plus a scaled offset, within the range.
  __device__ Lane moved(Lane from, double by) const {
    if constexpr (kIsFloat<Lane>) {
      return Lane(Least()(Most()((from * scale + by) / scale, double(min)), double(max)));
    } else {
      if (by >= offset(max, from)) return max;
      if (by <= offset(min, from)) return min;
      return Lane(by < 0 ? u64(from) - u64(0.5 - by) : u64(from) + u64(by + 0.5));
    }
  }

  __device__ void move_to(Lane to, double count) {
    const double by = offset(to, origin);
    squares += by * (count * by - 2 * sum);
    sum -= count * by;
    origin = to;
  }
};

template <int kScalar>
__device__ void scan(const Array& array, Partial* partials) {
  using Lane = typename LaneOf<kScalar>::Type;
  Sums<Lane> sums;
  // With this origin the first batch overflows and is summed in double, which finds one near the
  // mean. Around an outlier, float32 would be too coarse.
  if constexpr (kIsFloat<Lane> && sizeof(Lane) == 4) sums.origin = Limits<Lane>::kHighest;
  unsigned finite = 0, pos_inf = 0, neg_inf = 0, zeros = 0, next_move = 1;
  const auto add = [&](Lane x) {
    if (x >= Limits<Lane>::kLowest && x <= Limits<Lane>::kHighest) {
      sums.add(x, finite++ == 0);
      zeros += x == 0;
    } else {
      pos_inf += x > Limits<Lane>::kHighest;
      neg_inf += x < Limits<Lane>::kLowest;
    }
  };
  const auto add_batch = [&](const Lane* batch) {
    bool is_added = false;
    if constexpr (kIsFloat<Lane> && sizeof(Lane) == 4) {
      is_added = sums.add_quickly(batch);
    }
    if (is_added) {
      finite += kBatch<Lane>;
      // Counting in a float takes one instruction less.
      float batch_zeros = 0;
      LOVELY_UNROLL for (int i = 0; i < kBatch<Lane>; ++i) batch_zeros += batch[i] == 0 ? 1.0F : 0.0F;
      zeros += unsigned(batch_zeros);
    } else {
      LOVELY_UNROLL for (int i = 0; i < kBatch<Lane>; ++i) add(batch[i]);
    }
    if (finite < next_move) return;
    sums.move_to(sums.moved(sums.origin, sums.sum / finite), finite);
    next_move = 2 * finite;
  };
  for_each_element<kScalar>(array, add_batch, add);

  const i64 all_finite = across_block(i64(finite), Add());
  const i64 all_pos_inf = across_block(i64(pos_inf), Add());
  const i64 all_neg_inf = across_block(i64(neg_inf), Add());
  const i64 all_zeros = across_block(i64(zeros), Add());
  sums.min = across_block(sums.min, Least());
  sums.max = across_block(sums.max, Most());
  sums.rescale();
  if (all_finite > 0) {
    if (finite == 0) sums.origin = sums.min;
    const double above_min = across_block(sums.sum + finite * sums.offset(sums.origin, sums.min), Add());
    sums.move_to(sums.moved(sums.min, above_min / double(all_finite)), finite);
  }
  const double sum = across_block(sums.sum, Add());
  const double squares = across_block(sums.squares, Add());
  if (threadIdx.x == 0) {
    partials[blockIdx.x] = {all_finite, all_pos_inf, all_neg_inf, all_zeros, to_bits(sums.min),
                            to_bits(sums.max), to_bits(sums.origin), sum, squares, {}};
  }
}
)
// clang-format on
