// The fused kernels. The includer defines LOVELY_DEVICE_CODE: the library quotes this text for
// NVRTC, and the tests compile it to run on CPU threads. So it can hold no preprocessor line.
// It follows the types of kernel_text.hpp. A block has from 16 to kThreads threads.
// clang-format off
LOVELY_DEVICE_CODE(

// The type in which the elements of each Scalar are compared.
template <int kScalar> struct LaneOf { using Type = float; };
template <> struct LaneOf<kBool> { using Type = int; };
template <> struct LaneOf<kU8> { using Type = int; };
template <> struct LaneOf<kI8> { using Type = int; };
template <> struct LaneOf<kU16> { using Type = int; };
template <> struct LaneOf<kI16> { using Type = int; };
template <> struct LaneOf<kI32> { using Type = int; };
template <> struct LaneOf<kU32> { using Type = i64; };
template <> struct LaneOf<kI64> { using Type = i64; };
template <> struct LaneOf<kU64> { using Type = u64; };
template <> struct LaneOf<kF64> { using Type = double; };

template <class Lane> struct Limits;
template <> struct Limits<int> { static constexpr int kHighest = 0x7fffffff, kLowest = -kHighest - 1; };
template <> struct Limits<i64> { static constexpr i64 kHighest = 0x7fffffffffffffff, kLowest = -kHighest - 1; };
template <> struct Limits<u64> { static constexpr u64 kHighest = ~0ULL, kLowest = 0; };
template <> struct Limits<float> { static constexpr float kHighest = 0x1.fffffep127F, kLowest = -kHighest; };
template <> struct Limits<double> { static constexpr double kHighest = 0x1.fffffffffffffp1023, kLowest = -kHighest; };

template <class Lane> constexpr bool kIsFloat = Lane(0.5) != Lane(0);

// A Partial holds a float as the bits of a double, and an integer widened to 64 bits.
template <class Lane>
__device__ u64 to_bits(Lane x) {
  if constexpr (kIsFloat<Lane>) return u64(__double_as_longlong(x)); else return u64(x);
}

template <class Lane>
__device__ Lane from_bits(u64 bits) {
  if constexpr (kIsFloat<Lane>) return Lane(__longlong_as_double(i64(bits))); else return Lane(bits);
}

// Moving the fields into a float's, and then correcting the bias, also gets denormals right.
template <int kExponentBits, int kMantissaBits, unsigned kBias>
__device__ float small_float(unsigned bits) {
  constexpr int kWidth = kExponentBits + kMantissaBits;
  const unsigned fields = (bits & ((1U << kWidth) - 1)) << (23 - kMantissaBits);
  return __uint_as_float(fields | (bits >> kWidth) << 31) * __uint_as_float((254 - kBias) << 23);
}

__device__ inline float half_float(unsigned bits) {
  const unsigned special = (bits & 0x8000) << 16 | 0x7f800000 | (bits & 0x3ff);
  return (bits & 0x7c00) == 0x7c00 ? __uint_as_float(special) : small_float<5, 10, 15>(bits);
}

template <class T>
__device__ T stored(const char* address) { return *reinterpret_cast<const T*>(address); }

template <int kScalar>
__device__ typename LaneOf<kScalar>::Type element(const char* address) {
  if constexpr (kScalar == kBool) return stored<unsigned char>(address) != 0;
  else if constexpr (kScalar == kU8) return stored<unsigned char>(address);
  else if constexpr (kScalar == kI8) return stored<signed char>(address);
  else if constexpr (kScalar == kU16) return stored<unsigned short>(address);
  else if constexpr (kScalar == kI16) return stored<short>(address);
  else if constexpr (kScalar == kU32) return stored<unsigned>(address);
  else if constexpr (kScalar == kF16) return half_float(stored<unsigned short>(address));
  else if constexpr (kScalar == kBF16) return __uint_as_float(unsigned(stored<unsigned short>(address)) << 16);
  else if constexpr (kScalar >= kE4M3FN && kScalar <= kE8M0) {
    const unsigned byte = stored<unsigned char>(address);
    const float nan = __uint_as_float(0x7fc00000);
    if (kScalar == kE4M3FN) return (byte & 0x7f) == 0x7f ? nan : small_float<4, 3, 7>(byte);
    if (kScalar == kE4M3FNUZ) return byte == 0x80 ? nan : small_float<4, 3, 8>(byte);
    if (kScalar == kE5M2FNUZ) return byte == 0x80 ? nan : small_float<5, 2, 16>(byte);
    if (kScalar == kE5M2) return half_float(byte << 8);
    return byte == 0xff ? nan : __uint_as_float(byte == 0 ? 0x400000 : byte << 23);
  } else return stored<typename LaneOf<kScalar>::Type>(address);
}

__device__ inline i64 byte_offset(const Array& array, i64 index) {
  i64 offset = 0;
  for (int dim = 0; dim + 1 < array.rank; ++dim) {
    const i64 outer = index / array.sizes[dim];
    offset += (index - outer * array.sizes[dim]) * array.steps[dim];
    index = outer;
  }
  return offset + index * array.steps[array.rank - 1];
}

// Calls use(x) on this thread's elements, and rest() after each few. Neighbouring threads read
// neighbouring elements, and each has kBatch loads in flight.
template <int kScalar, class Use, class Rest>
__device__ void for_each_element(const Array& array, Use use, Rest rest) {
  const i64 stride = i64(gridDim.x) * blockDim.x;
  i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const bool flat = array.rank == 1;
  for (; index + (kBatch - 1) * stride < array.count; index += kBatch * stride) {
    typename LaneOf<kScalar>::Type batch[kBatch];
    if (flat) {
      const char* first = array.data + index * array.steps[0];
      LOVELY_UNROLL for (int i = 0; i < kBatch; ++i) batch[i] = element<kScalar>(first + i * stride * array.steps[0]);
    } else {
      LOVELY_UNROLL for (int i = 0; i < kBatch; ++i) batch[i] = element<kScalar>(array.data + byte_offset(array, index + i * stride));
    }
    LOVELY_UNROLL for (int i = 0; i < kBatch; ++i) use(batch[i]);
    rest();
  }
  for (; index < array.count; index += stride) use(element<kScalar>(array.data + byte_offset(array, index)));
}

// Gives every thread the block's values combined, always in the same order.
template <class T, class Combine>
__device__ T across_block(T value, Combine combine) {
  __shared__ T values[kThreads];
  values[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < 16) {
    for (unsigned i = threadIdx.x + 16; i < blockDim.x; i += 16) value = combine(value, values[i]);
    values[threadIdx.x] = value;
  }
  __syncthreads();
  value = values[0];
  for (int i = 1; i < 16; ++i) value = combine(value, values[i]);
  __syncthreads();
  return value;
}

struct Add { template <class T> __device__ T operator()(T a, T b) const { return a + b; } };
struct Least { template <class T> __device__ T operator()(T a, T b) const { return b < a ? b : a; } };
struct Most { template <class T> __device__ T operator()(T a, T b) const { return a < b ? b : a; } };

// 2^scale_for(min, max); see Note [Moments].
__device__ inline double scale_for(double min, double max) {
  const double largest = Most()(fabs(min), fabs(max));
  return largest > 0x1p400 ? 0x1p-600 : largest < 0x1p-400 && largest > 0 ? 0x1p600 : 1;
}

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
  const auto recenter = [&] {
    if (finite < next_move) return;
    sums.move_to(sums.moved(sums.origin, sums.sum / finite), finite);
    next_move = 2 * finite;
  };
  for_each_element<kScalar>(array, add, recenter);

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

// The same edge as edges_between and edge_as give on the host; see Note [Binning].
template <class Lane>
__device__ Lane edge(Lane min, Lane max, int index) {
  if constexpr (kIsFloat<Lane>) {
    // Ten times the edge, as high + low.
    const double scale = scale_for(min, max), m = 10 - index, n = index;
    const double a = min * scale * m, b = max * scale * n, high = a + b, b_part = high - a;
    const double low = (a - (high - b_part)) + (b - b_part) + (fma(min * scale, m, -a) + fma(max * scale, n, -b));
    const double guess = high / 10;
    const Lane nearest = Lane((guess + (fma(guess, -10.0, high) + low) / 10) / scale);
    if (fma(nearest * scale, -10.0, high) + low <= 0) return nearest;
    if constexpr (sizeof(Lane) == 4) return nextafterf(nearest, max); else return nextafter(nearest, max);
  } else {
    const u64 range = u64(max) - u64(min), k = u64(index);
    return Lane(u64(min) + range / 10 * k + (range % 10 * k + 9) / 10);
  }
}

// Unless they are given, the edges come from what `scan` left in `partials`, so the host need not
// wait between the two.
template <int kScalar>
__device__ void count(const Array& array, Partial* partials, const GivenEdges& given) {
  using Lane = typename LaneOf<kScalar>::Type;
  Lane edges[9];
  if (given.present) {
    LOVELY_UNROLL for (int i = 0; i < 9; ++i) edges[i] = from_bits<Lane>(given.bits[i]);
  } else {
    Lane min = Limits<Lane>::kHighest, max = Limits<Lane>::kLowest;
    for (unsigned i = threadIdx.x; i < gridDim.x; i += blockDim.x) {
      min = Least()(min, from_bits<Lane>(partials[i].min));
      max = Most()(max, from_bits<Lane>(partials[i].max));
    }
    min = across_block(min, Least());
    max = across_block(max, Most());
    if (!(min < max)) return;
    LOVELY_UNROLL for (int i = 0; i < 9; ++i) edges[i] = edge(min, max, i + 1);
  }
  unsigned above[9] = {};
  const auto add = [&](Lane x) { LOVELY_UNROLL for (int i = 0; i < 9; ++i) above[i] += x >= edges[i]; };
  for_each_element<kScalar>(array, add, [] {});
  LOVELY_UNROLL for (int i = 0; i < 9; ++i) {
    const i64 total = across_block(i64(above[i]), Add());
    if (threadIdx.x == 0) partials[blockIdx.x].above[i] = total;
  }
}

)
// clang-format on
