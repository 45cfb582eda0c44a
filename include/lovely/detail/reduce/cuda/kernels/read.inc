// How the fused kernels read their elements. It follows the types of kernel_text.hpp.
// The includer defines LOVELY_DEVICE_CODE: the library quotes this text for NVRTC, and the tests
// compile it to run on CPU threads. So it can hold no preprocessor line.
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

template <int kScalar>
constexpr int kSize = kScalar == kU64 || kScalar == kI64 || kScalar == kF64 ? 8
    : kScalar == kU32 || kScalar == kI32 || kScalar == kF32 ? 4
    : kScalar == kU16 || kScalar == kI16 || kScalar == kF16 || kScalar == kBF16 ? 2 : 1;

// `bits` has an element of up to four bytes, and zeros above it.
template <int kScalar>
__device__ typename LaneOf<kScalar>::Type decoded(unsigned bits) {
  const float nan = __uint_as_float(0x7fc00000);
  if constexpr (kScalar == kBool) return bits != 0;
  else if constexpr (kScalar == kI8) return static_cast<signed char>(bits);
  else if constexpr (kScalar == kI16) return short(bits);
  else if constexpr (kScalar == kF32) return __uint_as_float(bits);
  else if constexpr (kScalar == kBF16) return __uint_as_float(bits << 16);
  else if constexpr (kScalar == kF16) return half_float(bits);
  else if constexpr (kScalar == kE5M2) return half_float(bits << 8);
  else if constexpr (kScalar == kE4M3FN) return (bits & 0x7f) == 0x7f ? nan : small_float<4, 3, 7>(bits);
  else if constexpr (kScalar == kE4M3FNUZ) return bits == 0x80 ? nan : small_float<4, 3, 8>(bits);
  else if constexpr (kScalar == kE5M2FNUZ) return bits == 0x80 ? nan : small_float<5, 2, 16>(bits);
  else if constexpr (kScalar == kE8M0) return bits == 0xff ? nan : __uint_as_float(bits == 0 ? 0x400000 : bits << 23);
  else return typename LaneOf<kScalar>::Type(bits);
}

template <class T>
__device__ T stored(const char* address) { return *reinterpret_cast<const T*>(address); }

template <int kScalar>
__device__ typename LaneOf<kScalar>::Type element(const char* address) {
  if constexpr (kSize<kScalar> == 1) return decoded<kScalar>(stored<unsigned char>(address));
  else if constexpr (kSize<kScalar> == 2) return decoded<kScalar>(stored<unsigned short>(address));
  else if constexpr (kSize<kScalar> == 4) return decoded<kScalar>(stored<unsigned>(address));
  else return stored<typename LaneOf<kScalar>::Type>(address);
}

struct alignas(kPacketBytes) Packet { unsigned words[kPacketBytes / 4]; };

template <int kScalar>
__device__ void unpack(const Packet packet, typename LaneOf<kScalar>::Type* lanes) {
  constexpr int kBits = 8 * kSize<kScalar>;
  LOVELY_UNROLL for (int i = 0; i < kPacketBytes / kSize<kScalar>; ++i) {
    const unsigned word = packet.words[i * kBits / 32];
    if constexpr (kBits == 64) lanes[i] = from_bits<typename LaneOf<kScalar>::Type>(u64(packet.words[2 * i + 1]) << 32 | word);
    else if constexpr (kScalar == kBF16) lanes[i] = __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xffff0000);
    else lanes[i] = decoded<kScalar>(word >> (i * kBits % 32) & (~0U >> (32 - kBits)));
  }
}

__device__ inline const char* address_of(const Array& array, i64 index) {
  const char* address = array.data;
  LOVELY_ROLLED for (int dim = 0; dim + 1 < array.rank; ++dim) {
    const i64 outer = i64(__umul64hi(2 * u64(index), array.multipliers[dim]) >> array.shifts[dim]);
    address += (index - outer * array.sizes[dim]) * array.steps[dim];
    index = outer;
  }
  return address + index * array.steps[array.rank - 1];
}

template <class Lane> constexpr int kBatch = sizeof(Lane) == 8 ? 8 : 32;

// Gives this thread's elements to use_batch, kBatch at a time, and the last few to use. Neighbouring
// threads read neighbouring items, and the loads of a batch are in flight together.
template <int kScalar, class UseBatch, class Use>
__device__ void for_each_element(const Array& array, UseBatch use_batch, Use use) {
  using Lane = typename LaneOf<kScalar>::Type;
  constexpr int kPerPacket = kPacketBytes / kSize<kScalar>, kLoads = kBatch<Lane> / kPerPacket;
  const i64 stride = i64(gridDim.x) * blockDim.x, thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  i64 index = thread;
  Lane batch[kBatch<Lane>];
  if (array.is_packed && array.rank == 1) {
    const Packet* packets = reinterpret_cast<const Packet*>(array.data);
    for (const i64 end = array.count - (kLoads - 1) * stride; index < end; index += kLoads * stride) {
      LOVELY_UNROLL for (int i = 0; i < kLoads; ++i) unpack<kScalar>(packets[index + i * stride], batch + i * kPerPacket);
      use_batch(batch);
    }
  }
  const int loads = array.is_packed ? kLoads : kBatch<Lane>;
  for (; index + (loads - 1) * stride < array.count; index += loads * stride) {
    if (array.is_packed) {
      LOVELY_UNROLL for (int i = 0; i < kLoads; ++i) unpack<kScalar>(stored<Packet>(address_of(array, index + i * stride)), batch + i * kPerPacket);
    } else {
      LOVELY_UNROLL for (int i = 0; i < kBatch<Lane>; ++i) batch[i] = element<kScalar>(address_of(array, index + i * stride));
    }
    use_batch(batch);
  }
  for (; index < array.count; index += stride) {
    const char* item = address_of(array, index);
    LOVELY_ROLLED for (int i = 0; i < (array.is_packed ? kPerPacket : 1); ++i) use(element<kScalar>(item + i * kSize<kScalar>));
  }
  if (thread < array.head) use(element<kScalar>(array.data - (thread + 1) * kSize<kScalar>));
  if (thread < array.tail) use(element<kScalar>(array.data + array.count * kPacketBytes + thread * kSize<kScalar>));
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
)
// clang-format on
