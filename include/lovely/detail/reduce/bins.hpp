// Note [Binning]
// A computed bin index can round, overflow or divide by a denormal. So reducers count the values at
// or above each inner edge, and the bins are the differences. An edge is rounded up to the type it
// is compared in, so the comparison is exact. Note [Rulers] has a short cut to the same counts.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <type_traits>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/double_double.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr size_t kBins = std::tuple_size_v<Histogram>;
inline constexpr size_t kEdges = kBins - 1;

/// Any number of them in ascending order, each above the minimum and not above the maximum of all
/// the values. The line has `kEdges`.
using Edges = std::vector<Number>;
/// How many values are at or above each edge. +Inf is among them; NaN is not.
using EdgeCounts = std::vector<int64_t>;

inline bool deserves_histogram(const Stats& stats) {
  return stats.finite > 50 && stats.min != stats.max;
}

inline Number integer_above(Number base, uint64_t steps) {
  const uint64_t sum = base.as<uint64_t>() + steps;
  return base.kind() == Number::Kind::Signed ? Number(static_cast<int64_t>(sum)) : Number(sum);
}

inline Number integer_edge(Number min, Number max, uint64_t index, uint64_t bins) {
  const uint64_t range = max.as<uint64_t>() - min.as<uint64_t>();
  return integer_above(min, range / bins * index + (range % bins * index + bins - 1) / bins);
}

inline Number float_edge(Number min, Number max, uint64_t index, uint64_t bins) {
  // For the range of a float32 tensor, the products are exact in a double, and mostly their sum.
  const auto is_short = [](Number x) {
    const double size = magnitude(x.as<double>());
    return (size == 0 || (size > 0x1p-200 && size < 0x1p200)) && bits_of(size) % (1U << 29U) == 0;
  };
  if (is_short(min) && is_short(max) && bins < 1U << 28U) {
    const volatile auto count = static_cast<double>(bins);  // So no reciprocal stands in.

    const DoubleDouble sum = exact_sum(min.as<double>() * static_cast<double>(bins - index),
                                       max.as<double>() * static_cast<double>(index));
    const double edge = sum.hi / count;
    const DoubleDouble back = exact_product(edge, count);
    const bool too_low = back.hi < sum.hi || (back.hi == sum.hi && back.lo < 0);
    if (sum.lo == 0)
      return Number(too_low ? from_bits(edge > 0 ? bits_of(edge) + 1 : bits_of(edge) - 1) : edge);
  }
  const int scale = scale_for(min, max);
  const DoubleDouble exact = (scaled(exact_value(min), scale) * exact_integer(bins - index) +
                              scaled(exact_value(max), scale) * exact_integer(index)) /
                             exact_integer(bins);
  const double edge = scaled(exact, -scale).hi;
  const bool too_low = (exact - scaled({edge, 0}, scale)).hi > 0;
  return Number(too_low ? std::nextafter(edge, infinity()) : edge);
}

/// The lower edge of bin number `index`, of `bins` equal ones.
inline Number edge_between(Number min, Number max, uint64_t index, uint64_t bins) {
  return (min.kind() == Number::Kind::Float ? float_edge : integer_edge)(min, max, index, bins);
}

inline Edges edges_between(Number min, Number max, size_t bins = kBins) {
  Edges edges(bins - 1);
  for (size_t i = 0; i < edges.size(); ++i) edges[i] = edge_between(min, max, i + 1, bins);
  return edges;
}

/// The smallest T that is not below `edge`.
template <class T>
T edge_as(Number edge) {
  const auto nearest = edge.as<T>();
  if constexpr (std::is_same_v<T, float>) {
    if (static_cast<double>(nearest) < edge.as<double>()) {
      return std::nextafter(nearest, static_cast<float>(infinity()));
    }
  }
  return nearest;
}

inline void add_counts(EdgeCounts& total, const EdgeCounts& more, int64_t times = 1) {
  total.resize(std::max(total.size(), more.size()));
  for (size_t i = 0; i < more.size(); ++i) total[i] += more[i] * times;
}

/// Turns the counts of the values in each bin, from the lowest up, into those above each edge.
inline EdgeCounts counts_above(const std::vector<int64_t>& bins) {
  EdgeCounts above(bins.size() - 1);
  std::partial_sum(bins.rbegin(), bins.rend() - 1, above.rbegin());
  return above;
}

/// Writes the finite values of each bin; there is one more than there are edges.
template <class Bins>
void fill_bins(Bins& bins, const EdgeCounts& counts, const Stats& stats) {
  int64_t from_here_up = stats.finite + stats.pos_inf;
  for (size_t i = 0; i < counts.size(); ++i) {
    bins[i] = from_here_up - counts[i];
    from_here_up = counts[i];
  }
  bins[counts.size()] = from_here_up - stats.pos_inf;
}

inline Histogram histogram_from(const EdgeCounts& counts, const Stats& stats) {
  Histogram bins{};
  fill_bins(bins, counts, stats);
  return bins;
}

LOVELY_END_DETAIL
