// Counts a plot's bins through the reducers.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/edge_query.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/repr.hpp"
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

/// Fills in the bars and the statistics of the line, from the same two reads.
inline void reduce_for_plot(Plot& plot, Subject& subject) {
  Reduction reduction(*subject.source, plot.options, 0);
  Stats stats = reduction.scan();
  std::vector<int64_t> counts;
  if (stats.finite > 0) {
    set_axis(plot, stats);
    if (!plot.plot_options.bins) choose_bins(plot);
    counts.resize(static_cast<size_t>(*plot.plot_options.bins));

    const Edges edges =
        plot.low == plot.high ? Edges() : edges_between(plot.low, plot.high, counts.size());
    const bool has_line = plot.options.show_histogram && deserves_histogram(stats);
    Edges both = has_line ? edges_between(*stats.min, *stats.max) : Edges();
    both.insert(both.begin(), edges.begin(), edges.end());
    const EdgeQuery query(std::move(both), stats);
    EdgeCounts above = query.answer(reduction.count(query.inside()));
    if (has_line) stats.histogram = histogram_from({above.end() - kEdges, above.end()}, stats);
    above.resize(edges.size());

    size_t zero_bin = counts.size() / 2;
    if (plot.low == plot.high) {
      counts[zero_bin] = stats.finite;
    } else {
      fill_bins(counts, above, stats);
      zero_bin = static_cast<size_t>(
          std::upper_bound(edges.begin(), edges.end(), Number(), is_less) - edges.begin());
    }
    if (plot.plot_options.skip_zeros) counts[zero_bin] -= stats.zeros;
  }
  subject.reduced = result_of(reduction, subject.facts);
  subject.reduced->stats = stats;
  plot.counts = std::move(counts);
}

inline void fill_plot(Plot& plot, const at::Tensor& t) {
  const Reach reach = kValues | kAutograd | (plot.options.verbose_grad ? kGradient : 0);
  plot.summary = inspect(t, reach, [&](Subject& subject) {
    // After a failure, the line says why there are no bars.
    if (subject.source && !attempt(subject.facts, [&] { reduce_for_plot(plot, subject); }))
      subject.source.reset();
    return summary_of(std::move(subject), plot.options, plot.options.depth);
  });
  if (plot.options.verbose) plot.summary.repr = repr(t, plot.options.print);
}

LOVELY_END_DETAIL
