// The second fused kernel: the histogram.
// The includer defines LOVELY_DEVICE_CODE: the library quotes this text for NVRTC, and the tests
// compile it to run on CPU threads. So it can hold no preprocessor line.
// clang-format off
LOVELY_DEVICE_CODE(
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
// wait between the two. They are edges[1] to edges[9]. Returns false if there is no histogram.
template <class Lane>
__device__ bool find_edges(Lane* edges, const Partial* partials, const GivenEdges& given) {
  Lane min = Limits<Lane>::kHighest, max = Limits<Lane>::kLowest;
  if (!given.present) {
    for (unsigned i = threadIdx.x; i < gridDim.x; i += blockDim.x) {
      min = Least()(min, from_bits<Lane>(partials[i].min));
      max = Most()(max, from_bits<Lane>(partials[i].max));
    }
    min = across_block(min, Least());
    max = across_block(max, Most());
    if (!(min < max)) return false;
  }
  if (given.present) {
    // An index that is not a constant would move the whole argument to local memory.
    if (threadIdx.x == 0) LOVELY_UNROLL for (int i = 0; i < 9; ++i) edges[i + 1] = from_bits<Lane>(given.bits[i]);
  } else if (threadIdx.x < 9) {
    edges[threadIdx.x + 1] = edge(min, max, int(threadIdx.x) + 1);
  }
  if (threadIdx.x == 9) edges[0] = edges[10] = 0;
  __syncthreads();
  return true;
}

// Finds the edge nearest to a float, from 0 to 10; NaN gives 0. That rounds, but it never decreases
// as the value grows. So once each edge is seen to be nearest to itself, one comparison is enough.
struct NearestEdge {
  __device__ explicit NearestEdge(const float* edges) : scale(0.8F / (edges[9] - edges[1])), offset(0.1F - edges[1] * scale) {}

  // Adding 2^23 rounds to an integer, which is then in the lowest bits.
  __device__ float operator()(float x) const { return fmaf(__saturatef(fmaf(x, scale, offset)), 10, 0x1p23F); }

  float scale, offset;
};

// The item whose index is `place` less 2^23, where items are kBytes apart.
template <unsigned kBytes, class T>
__device__ T* item_at(T* first, float place) {
  return reinterpret_cast<T*>(const_cast<char*>(reinterpret_cast<const char*>(first)) + (__float_as_uint(place) * kBytes - 0x4b000000U * kBytes));
}

// Each thread has a column of slots. Slot k + 1 counts the values from edge k up to the next; slots
// 0 and 1 share those below the first, and 10 and 11 those from the last up.
template <int kScalar>
__device__ bool count_by_nearest_edge(const Array& array, const float* edges, unsigned* above) {
  const NearestEdge nearest(edges);
  bool is_proven = nearest.scale > 0 && nearest.scale <= Limits<float>::kHighest;
  for (unsigned i = 1; i <= 9; ++i) is_proven = is_proven && nearest(edges[i]) == 0x1p23F + float(i);
  if (!is_proven) return false;

  __shared__ unsigned slots[12][kThreads];
  for (int slot = 0; slot < 12; ++slot) slots[slot][threadIdx.x] = 0;
  const auto add = [&](float x) {
    const float k = nearest(x);
    atomicAdd(item_at<4 * kThreads>(&slots[0][threadIdx.x], k + (x >= *item_at<4>(edges, k) ? 1.0F : 0.0F)), 1);
  };
  for_each_element<kScalar>(array, [&](const float* batch) { LOVELY_UNROLL for (int i = 0; i < kBatch<float>; ++i) add(batch[i]); }, add);
  unsigned total = slots[11][threadIdx.x];
  LOVELY_UNROLL for (int i = 8; i >= 0; --i) above[i] = total += slots[i + 2][threadIdx.x];
  return true;
}

template <int kScalar, class Lane>
__device__ void count_by_comparing(const Array& array, const Lane* edges, unsigned* above) {
  Lane own[9];
  LOVELY_UNROLL for (int i = 0; i < 9; ++i) own[i] = edges[i + 1];
  const auto add = [&](Lane x) { LOVELY_UNROLL for (int i = 0; i < 9; ++i) above[i] += x >= own[i]; };
  for_each_element<kScalar>(array, [&](const Lane* batch) { LOVELY_UNROLL for (int i = 0; i < kBatch<Lane>; ++i) add(batch[i]); }, add);
}

template <int kScalar>
__device__ void count(const Array& array, Partial* partials, const GivenEdges& given) {
  using Lane = typename LaneOf<kScalar>::Type;
  __shared__ Lane edges[11];
  if (!find_edges(edges, partials, given)) return;
  unsigned above[9] = {};
  bool is_counted = false;
  if constexpr (kIsFloat<Lane> && sizeof(Lane) == 4) is_counted = count_by_nearest_edge<kScalar>(array, edges, above);
  if (!is_counted) count_by_comparing<kScalar>(array, edges, above);
  LOVELY_UNROLL for (int i = 0; i < 9; ++i) {
    const i64 total = across_block(i64(above[i]), Add());
    if (threadIdx.x == 0) partials[blockIdx.x].above[i] = total;
  }
}
)
// clang-format on
