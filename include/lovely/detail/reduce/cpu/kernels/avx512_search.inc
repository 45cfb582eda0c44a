// The second pass over floats for up to kFewEdges edges, which fit in two registers. Each lane
// finds its bin by a binary search there.

/// `edges` ascend, and are padded with +Inf. A NaN, and a lane that is not `present`, gets bin 0.
LOVELY_LEAF LOVELY_TARGET __m512i searched_bins(const char* data, __mmask16 present,
                                                const float* edges) {
  const Vec<float> x = _mm512_maskz_loadu_ps(present, data);
  __m512i bins{};
#pragma GCC unroll 5
  for (int step = 16; step > 0; step /= 2) {
    const float* last_of_step = edges + step - 1;
    const Vec<float> edge = step == 16 ? splat(*last_of_step)
                                       : _mm512_permutex2var_ps(_mm512_loadu_ps(last_of_step), bins,
                                                                _mm512_loadu_ps(last_of_step + 16));
    bins = _mm512_mask_or_epi32(bins, _mm512_mask_cmp_ps_mask(present, x, edge, _CMP_GE_OQ), bins,
                                _mm512_set1_epi32(step));
  }
  return bins;
}

LOVELY_KERNEL LOVELY_TARGET void count_few_edges(Block block, const float* edges, size_t edge_count,
                                                 int64_t* counts) {
  constexpr size_t kPadded = 48;  // Each step loads 32 edges, from as far in as the sixteenth.
  float padded[kPadded];
  for (size_t i = 0; i < kPadded; ++i)
    padded[i] = i < edge_count ? edges[i] : static_cast<float>(__builtin_inf());
  constexpr size_t kRun = 32;
  Vec<uint32_t> bins[kRun];
  while (block.count > 0) {
    size_t filled = 0;
    for (; filled < kRun && block.count > 0; ++filled) {
      const uint64_t present = first_lanes(block.count);
      Vec<uint32_t> bytes{};
#pragma GCC unroll 4
      for (unsigned i = 0; i < 4; ++i) {
        prefetch(block, 16);
        const auto quarter = static_cast<__mmask16>(present >> 16 * i);
        bytes |=
            Vec<uint32_t>(searched_bins(block.data + (quarter != 0 ? 64 * i : 0), quarter, padded))
            << 8 * i;
      }
      bins[filled] = bytes;
      const size_t taken = block.count < 64 ? block.count : 64;
      block.data += taken * sizeof(float);
      block.count -= taken;
    }
    for (size_t edge = 0; edge < edge_count; ++edge) {
      const __m512i below = _mm512_set1_epi8(static_cast<char>(edge));
      int64_t above = 0;
#pragma GCC unroll 4
      for (size_t i = 0; i < filled; ++i)
        above += __builtin_popcountll(_mm512_cmpgt_epi8_mask(__m512i(bins[i]), below));
      counts[edge] += above;
    }
  }
}
