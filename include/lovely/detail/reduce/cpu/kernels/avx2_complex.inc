// The second pass over complex64 values. It goes by their squared magnitudes, which have the same
// order, so that it takes no square root in double. See Note [Rulers].

/// The largest square whose root is below `size`, which is above zero.
inline double square_below(double size) {
  // The product is within a few steps of the answer.
  uint64_t bits = bits_of(size * size) + 4;
  while (__builtin_sqrt(from_bits(bits)) >= size) --bits;
  return from_bits(bits);
}

/// It rounds as `rough_floats` does.
LOVELY_KERNEL LOVELY_TARGET float rough_root(double square) {
  return exact_roots(splat(static_cast<float>(square)))[0];
}

inline Binning complex64_binning(const Edges& edges, Number min, Number max) {
  const auto next = [](double x) { return from_bits(bits_of(x) + 1); };
  Ruler ruler;
  bool is_proven = spread_over(ruler, min.as<double>(), max.as<double>() - min.as<double>()) &&
                   position_of(rough_root(square_below(next(max.as<double>()))), ruler) != 0;
  Binning binning;
  for (size_t i = 0; i < kEdges; ++i) {
    const double limit = square_below(edges[i].as<double>());
    binning.edges.emplace_back(limit);
    is_proven = is_proven && is_at_mark(ruler, i, rough_root(limit), rough_root(next(limit)));
  }
  if (is_proven) binning.ruler = ruler;
  return binning;
}

template <class Key>
LOVELY_KERNEL LOVELY_TARGET void count_keys(Block block, const Binning& limits, int64_t* counts);

inline void count_complex64(Block block, const Binning& binning, int64_t* counts) {
  count_with_ruler<Complex64, count_keys<double>>(block, binning, counts);
}
