// Note [Rulers]
// Nine comparisons for each value cost twice as much as computing its position: a 16-bit number,
// with the bin in the top four bits. That rounds, but it never decreases as the value grows. So
// once each edge, and the value just below it, is seen to land next to its mark, every position
// gives the exact bin except the last one before a mark. The few values there are compared.

inline constexpr int kFractionBits = 12;

/// In place of a lane, it stands for its magnitude.
struct Complex64 {
  float real;
  float imaginary;
};

/// Eight lanes as floats. They may round and change places, but a larger value never gives a
/// smaller float.
template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<float> rough_floats(const char* data, const Ruler& ruler) {
  const char* second = data + sizeof(Vec<float>);
  if constexpr (sizeof(Lane) == 4) {
    return __builtin_convertvector(load_vector<Vec<Lane>>(data), Vec<float>);
  } else if constexpr (std::is_same_v<Lane, double>) {
    return _mm256_set_m128(_mm256_cvtpd_ps(load_vector<Vec<double>>(second)),
                           _mm256_cvtpd_ps(load_vector<Vec<double>>(data)));
  } else if constexpr (std::is_same_v<Lane, Complex64>) {
    return exact_roots(_mm256_set_m128(_mm256_cvtpd_ps(squared_magnitudes(second)),
                                       _mm256_cvtpd_ps(squared_magnitudes(data))));
  } else {
    const auto shift = splat(static_cast<uint64_t>(ruler.shift));
    const Vec<uint64_t> low = (load_vector<Vec<uint64_t>>(data) - ruler.base) >> shift;
    const Vec<uint64_t> high = (load_vector<Vec<uint64_t>>(second) - ruler.base) >> shift;
    return _mm256_cvtepi32_ps(__m256i(_mm256_shuffle_ps(__m256(low), __m256(high), 0x88)));
  }
}

/// The positions of sixteen lanes, in any order. NaN and both infinities land on position 0.
template <class Lane>
LOVELY_LEAF LOVELY_TARGET Vec<uint16_t> positions(const char* data, const Ruler& ruler) {
  const Vec<float> scale = splat(ruler.scale);
  const Vec<float> offset = splat(ruler.offset);
  const Vec<float> low = _mm256_fmadd_ps(rough_floats<Lane>(data, ruler), scale, offset);
  const Vec<float> high =
      _mm256_fmadd_ps(rough_floats<Lane>(data + 8 * sizeof(Lane), ruler), scale, offset);
  return Vec<uint16_t>(_mm256_packus_epi32(_mm256_cvttps_epi32(low), _mm256_cvttps_epi32(high)));
}

template <class Lane>
LOVELY_KERNEL LOVELY_TARGET int position_of(Lane value, const Ruler& ruler) {
  Lane copies[16];
  for (Lane& copy : copies) copy = value;
  return positions<Lane>(reinterpret_cast<const char*>(copies), ruler)[0];
}

/// Returns false if floats cannot resolve that range.
inline bool spread_over(Ruler& ruler, double low, double range) {
  if (!(range > 0x1p-100 && range < 0x1p100 && magnitude(low) < 0x1p100)) return false;
  ruler.scale = static_cast<float>(static_cast<double>(kBins << kFractionBits) / range);
  ruler.offset = static_cast<float>(-0.5 - low * static_cast<double>(ruler.scale));
  return true;
}

/// Whether the values on both sides of edge `index` land next to its mark.
template <class Lane>
bool is_at_mark(const Ruler& ruler, size_t index, Lane below, Lane edge) {
  const int doubtful = (static_cast<int>(index + 1) << kFractionBits) - 1;
  return position_of(edge, ruler) >= doubtful && position_of(below, ruler) <= doubtful;
}

template <class Lane>
std::optional<Ruler> make_ruler(const Edges& edges, Number min, Number max) {
  Ruler ruler;
  auto low = min.as<double>();
  double range = max.as<double>() - low;
  if constexpr (std::is_integral_v<Lane> && sizeof(Lane) == 8) {
    ruler.base = min.as<uint64_t>();
    const uint64_t whole = max.as<uint64_t>() - ruler.base;
    while (whole >> ruler.shift > INT32_MAX) ++ruler.shift;
    low = 0;
    range = static_cast<double>(whole >> ruler.shift);
  }
  if (!spread_over(ruler, low, range)) return std::nullopt;

  for (size_t i = 0; i < kEdges; ++i) {
    if (!is_less(min, edges[i]) || is_less(max, edges[i])) return std::nullopt;
    const auto edge = edges[i].as<Lane>();
    Lane below = edge;
    if constexpr (std::is_integral_v<Lane>) {
      --below;
    } else {
      below = std::nextafter(edge, min.as<Lane>());
    }
    if (!is_at_mark(ruler, i, below, edge)) return std::nullopt;
  }
  // A position that overflows wraps to 0.
  if (position_of(max.as<Lane>(), ruler) == 0) return std::nullopt;
  return ruler;
}

/// Whether any position is the last one before a mark.
LOVELY_LEAF LOVELY_TARGET bool has_doubt(Vec<uint16_t> low, Vec<uint16_t> high) {
  constexpr uint16_t kBinBits = 0xffffU >> kFractionBits << kFractionBits;
  const auto last =
      Vec<uint16_t>(_mm256_max_epu16(__m256i(low | kBinBits), __m256i(high | kBinBits)));
  return _mm256_movemask_epi8(__m256i(last == 0xffff)) != 0;
}

LOVELY_LEAF LOVELY_TARGET Vec<uint8_t> bins_of(Vec<uint16_t> low, Vec<uint16_t> high) {
  return Vec<uint8_t>(
      _mm256_packus_epi16(__m256i(low >> kFractionBits), __m256i(high >> kFractionBits)));
}

/// The table repeats every sixteen bytes.
LOVELY_LEAF LOVELY_TARGET Vec<uint8_t> look_up(Vec<uint8_t> table, Vec<uint8_t> bins) {
  return Vec<uint8_t>(_mm256_shuffle_epi8(__m256i(table), __m256i(bins)));
}

#include "lovely/detail/reduce/cpu/kernels/positions.inc"

template <class Lane>
void add_own_kernels(Kernels& kernels) {
  kernels.count_edges = count_with_ruler<Lane>;
  kernels.make_ruler = make_ruler<Lane>;
}
