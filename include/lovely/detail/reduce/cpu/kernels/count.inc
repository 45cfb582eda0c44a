// The second pass, by comparing each value with each edge; see Note [Binning].

template <class Lane>
struct EdgeCounter {
  /// Integer vectors have only a strict comparison, so their limits are one below the edges.
  Vec<Lane> limits[kEdges];
  Counters<Lane> above[kEdges];

  LOVELY_LEAF LOVELY_TARGET void add(Vec<Lane> x) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) {
      if constexpr (std::is_integral_v<Lane>) {
        above[i] -= Counters<Lane>(x > limits[i]);
      } else {
        above[i] -= Counters<Lane>(x >= limits[i]);
      }
    }
  }

  LOVELY_LEAF LOVELY_TARGET void move_to(int64_t* counts) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) {
      counts[i] += add_counters(above[i]);
      above[i] = Counters<Lane>{};
    }
  }
};

template <class Lane>
LOVELY_KERNEL LOVELY_TARGET void count_edges(Block block, const Binning& binning, int64_t* counts) {
  // An integer edge is above the minimum, so the step cannot wrap.
  constexpr Lane kStep = std::is_integral_v<Lane> ? 1 : 0;
  Lane edges[kEdges];
  for (size_t i = 0; i < kEdges; ++i) edges[i] = binning.edges[i].as<Lane>();
  EdgeCounter<Lane> counter{};
#pragma GCC unroll 16
  for (size_t i = 0; i < kEdges; ++i) counter.limits[i] = splat<Lane>(edges[i] - kStep);
  const char* data = block.data;
  for (size_t left = block.count / kLanes<Lane>; left > 0; --left, data += sizeof(Vec<Lane>)) {
    prefetch(block, kLanes<Lane>);
    counter.add(load_vector<Vec<Lane>>(data));
  }
  counter.move_to(counts);
  for (size_t left = block.count % kLanes<Lane>; left > 0; --left, data += sizeof(Lane)) {
    for (size_t i = 0; i < kEdges; ++i) counts[i] += load<Lane>(data) >= edges[i] ? 1 : 0;
  }
}
