// Counts a plot's bins through the reducers.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/stats.hpp"
#include "lovely/types/plot.hpp"

LOVELY_BEGIN_DETAIL

/// Sets the ends of the axis. It keeps the data's own range where a centred one would overflow.
inline void set_axis(Plot& plot, const Stats& stats) {
  plot.low = *stats.min;
  plot.high = *stats.max;
  if (plot.plot_options.center == PlotOptions::Center::Range) return;
  const double center = plot.plot_options.center == PlotOptions::Center::Mean ? *stats.mean() : 0;
  const auto min = stats.min->as<double>();
  const auto max = stats.max->as<double>();
  const double reach = std::max(center - min, max - center);
  if (!is_finite(magnitude(center) + reach) || reach == 0) return;
  plot.low = Number(std::min(center - reach, min));
  plot.high = Number(std::max(center + reach, max));
}

/// Chooses one bin for each column, unless bins of 3 and of 4 integers would alternate and look
/// like spikes.
inline void choose_bins(Plot& plot) {
  const int width = *plot.plot_options.width;
  plot.plot_options.bins = width;
  if (plot.low.kind() == Number::Kind::Float || plot.high.as<Wide>() > INT64_MAX / 2) return;
  const Wide values = plot.high.as<Wide>() - plot.low.as<Wide>() + 1;
  const Wide each = (values + width - 1) / width;
  if (values == 1 || each > 64) return;
  const Wide bins = (values + each - 1) / each;
  const auto high = static_cast<int64_t>(plot.low.as<Wide>() + bins * each - 1);
  plot.plot_options.bins = static_cast<int>(bins);
  plot.high =
      plot.low.kind() == Number::Kind::Signed ? Number(high) : Number(static_cast<uint64_t>(high));
}

/// Converts an edge inside (min, max] to the kind of number that the data has, rounding up.
inline Number edge_like(Number edge, Number min) {
  if (min.kind() == Number::Kind::Float || edge.kind() != Number::Kind::Float) return edge;
  const double whole = std::ceil(edge.as<double>());
  return min.kind() == Number::Kind::Signed ? Number(static_cast<int64_t>(whole))
                                            : Number(static_cast<uint64_t>(whole));
}

/// How many finite values are at or above each edge; see Note [Binning].
inline std::vector<int64_t> counts_from(Reduction& reduction, const Stats& stats,
                                        const std::vector<Number>& edges) {
  std::vector<int64_t> above(edges.size());
  std::vector<size_t> inside;
  for (size_t i = 0; i < edges.size(); ++i) {
    if (!is_less(*stats.min, edges[i])) {
      above[i] = stats.finite;
    } else if (!is_less(*stats.max, edges[i])) {
      inside.push_back(i);
    }
  }
  for (size_t first = 0; first < inside.size(); first += kEdges) {
    const auto index = [&](size_t i) { return inside[std::min(first + i, inside.size() - 1)]; };
    Edges some;
    for (size_t i = 0; i < kEdges; ++i) some[i] = edge_like(edges[index(i)], *stats.min);
    const EdgeCounts counts = reduction.count(some);
    for (size_t i = 0; i < kEdges; ++i) above[index(i)] = counts[i] - stats.pos_inf;
  }
  return above;
}

inline void fill_counts(Plot& plot, const Source& source) {
  Reduction reduction(source, plot.options, false);
  const Stats stats = reduction.scan();
  if (stats.finite == 0) return;
  set_axis(plot, stats);
  if (!plot.plot_options.bins) choose_bins(plot);
  const auto bins = static_cast<size_t>(*plot.plot_options.bins);
  const int64_t skipped = plot.plot_options.skip_zeros ? stats.zeros : 0;
  std::vector<int64_t> counts(bins);
  if (plot.low == plot.high) {
    counts[bins / 2] = stats.finite - skipped;
  } else {
    std::vector<Number> edges;
    for (size_t i = 1; i < bins; ++i) edges.push_back(edge_between(plot.low, plot.high, i, bins));
    const std::vector<int64_t> above = counts_from(reduction, stats, edges);
    counts[0] = stats.finite - skipped;
    for (size_t i = 0; i < edges.size(); ++i) {
      counts[i + 1] = above[i] - (is_less(Number(), edges[i]) ? 0 : skipped);
      counts[i] -= counts[i + 1];
    }
  }
  plot.counts = std::move(counts);
}

inline void count_bins(const at::Tensor& t, Plot& plot) {
  inspect(t, kValues, [&](Subject& subject) {
    if (!subject.source || attempt(subject.facts, [&] { fill_counts(plot, *subject.source); }))
      return;
    // The line must say why there are no bars.
    subject.source.reset();
    plot.summary = summary_of(std::move(subject), plot.options, 0);
  });
}

LOVELY_END_DETAIL
