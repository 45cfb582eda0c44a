// Operations on vectors that all the kernels use.

template <class T>
inline constexpr size_t kLanes = sizeof(Vec<T>) / sizeof(T);

/// What comparing two Vec<T> gives: -1 in each lane where the comparison holds.
template <class T>
using Mask = decltype(Vec<T>{} == Vec<T>{});

template <class V>
LOVELY_LEAF LOVELY_TARGET V load_vector(const void* from) {
  V vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
LOVELY_LEAF LOVELY_TARGET Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class Total, class V>
LOVELY_LEAF LOVELY_TARGET Total add_lanes(V vector) {
  Total total = 0;
  for (size_t lane = 0; lane < sizeof vector / sizeof vector[0]; ++lane) total += vector[lane];
  return total;
}

template <class T>
LOVELY_LEAF LOVELY_TARGET T lowest_lane(Vec<T> vector) {
  T lowest = vector[0];
  for (size_t lane = 1; lane < kLanes<T>; ++lane)
    lowest = vector[lane] < lowest ? vector[lane] : lowest;
  return lowest;
}

template <class T>
LOVELY_LEAF LOVELY_TARGET T highest_lane(Vec<T> vector) {
  T highest = vector[0];
  for (size_t lane = 1; lane < kLanes<T>; ++lane)
    highest = vector[lane] > highest ? vector[lane] : highest;
  return highest;
}

/// One counter for each lane of T. Subtracting a Mask adds 1 where it holds.
template <class T>
using Counters = Vec<std::conditional_t<sizeof(T) == 1, uint8_t,
                                        std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>>;

template <class V>
LOVELY_LEAF LOVELY_TARGET int64_t add_counters(V counters) {
  if constexpr (sizeof counters[0] == 1) {
    return add_lanes<int64_t>(byte_sums(counters));
  } else {
    return add_lanes<int64_t>(counters);
  }
}

/// A counter of one byte would overflow after this many vectors, and is emptied then.
inline constexpr size_t kByteRun = 255;

LOVELY_LEAF LOVELY_TARGET void prefetch(Block& block, size_t lanes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(block.ahead));
  block.ahead += block.ahead_step * lanes;
}
