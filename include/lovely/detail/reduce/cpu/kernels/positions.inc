// The second pass, by positions on a ruler; see Note [Rulers]. An instruction set includes it after
// defining `positions`, `has_doubt`, `bins_of` and `look_up`.

/// Each step of the loop takes this many values, whose bins fill one vector of bytes.
inline constexpr size_t kGroup = kLanes<uint8_t>;

/// Counts for two edges in each byte, by looking a bin up in a table: half the work of comparing.
struct NibbleCounter {
  static constexpr size_t kPairs = (kEdges + 1) / 2;
  /// A nibble would overflow after this many vectors.
  static constexpr size_t kRun = 15;
  Vec<uint8_t> tables[kPairs], pairs[kPairs];
  /// The nibbles are emptied into these.
  Vec<uint8_t> above[kEdges];

  LOVELY_LEAF LOVELY_TARGET void fill_tables() {
    Vec<uint8_t> bins{};
#pragma GCC unroll 64
    for (size_t i = 0; i < kGroup; ++i) bins[i] = static_cast<uint8_t>(i % 16);
#pragma GCC unroll 8
    for (size_t i = 0; i < kPairs; ++i) {
      const auto even = splat(static_cast<uint8_t>(2 * i));
      tables[i] = (Vec<uint8_t>(bins > even) & 1) | (Vec<uint8_t>(bins > even + 1) & 16);
    }
  }

  LOVELY_LEAF LOVELY_TARGET void add(Vec<uint8_t> bins) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kPairs; ++i) pairs[i] += look_up(tables[i], bins);
  }

  LOVELY_LEAF LOVELY_TARGET void end_run() {
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) above[i] += (pairs[i / 2] >> (i % 2 * 4)) & 15;
#pragma GCC unroll 8
    for (size_t i = 0; i < kPairs; ++i) pairs[i] = Vec<uint8_t>{};
  }

  LOVELY_LEAF LOVELY_TARGET void move_to(int64_t* counts) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kEdges; ++i) {
      counts[i] += add_counters(above[i]);
      above[i] = Vec<uint8_t>{};
    }
  }
};

/// Counts values by their positions. A group with a value in doubt is copied to `doubtful` instead,
/// up to `room` values, whose number is returned. `rest` is left with what was not reached.
template <class Lane>
LOVELY_KERNEL LOVELY_TARGET size_t count_positions(Block& rest, Ruler ruler, int64_t* counts,
                                                   char* doubtful, size_t room) {
  constexpr size_t kBytes = kGroup * sizeof(Lane);
  NibbleCounter nibbles{};
  nibbles.fill_tables();
  Block block = rest;
  size_t set_aside = 0;
  for (size_t runs = 1; block.count >= kGroup && set_aside < room; ++runs) {
    const size_t groups = block.count / kGroup;
    for (size_t run = groups < NibbleCounter::kRun ? groups : NibbleCounter::kRun; run > 0; --run) {
#pragma GCC unroll 8
      for (size_t line = 0; line < kBytes / 64; ++line) prefetch(block, 64 / sizeof(Lane));
      const char* group = block.data;
      block.data += kBytes;
      block.count -= kGroup;
      const Vec<uint16_t> low = positions<Lane>(group, ruler);
      const Vec<uint16_t> high = positions<Lane>(group + kBytes / 2, ruler);
      if (__builtin_expect(has_doubt(low, high), 0)) {
        __builtin_memcpy(doubtful + set_aside * sizeof(Lane), group, kBytes);
        set_aside += kGroup;
        if (set_aside == room) break;
        continue;
      }
      nibbles.add(bins_of(low, high));
    }
    nibbles.end_run();
    if (runs % (kByteRun / NibbleCounter::kRun) == 0) nibbles.move_to(counts);
  }
  nibbles.move_to(counts);
  rest = block;
  return set_aside;
}

/// `kCompare` counts what the ruler cannot.
template <class Lane, auto kCompare = avx2::count_edges<Lane>>
void count_with_ruler(Block block, const Binning& binning, int64_t* counts) {
  if (binning.ruler) {
    constexpr size_t kRoom = 16 * kGroup;
    char doubtful[kRoom * sizeof(Lane)];
    const size_t count = count_positions<Lane>(block, *binning.ruler, counts, doubtful, kRoom);
    if (count > 0) kCompare({doubtful, count}, binning, counts);
  }
  if (block.count > 0) kCompare(block, binning, counts);
}
