// A plot as text.
#pragma once

#include <algorithm>
#include <cmath>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/double_double.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/types/plot.hpp"

LOVELY_BEGIN_DETAIL

/// A row of cells, each of one column.
using CellRow = std::vector<std::string>;

inline std::string row_of(const CellRow& cells) {
  std::string text = join(cells, "", [](const std::string& cell) { return cell; });
  return text.erase(text.find_last_not_of(' ') + 1);
}

/// Centres a label under `column`, unless it would touch one that is there.
inline void place_label(CellRow& row, size_t column, const std::string& label) {
  CellRow cells;
  for_each_character(label,
                     [&](std::string_view bytes, int /*code*/) { cells.emplace_back(bytes); });
  if (cells.size() > row.size()) return;
  const size_t start =
      std::min(column - std::min(column, cells.size() / 2), row.size() - cells.size());
  for (size_t i = start - std::min<size_t>(start, 1);
       i < std::min(start + cells.size() + 1, row.size()); ++i) {
    if (row[i] != " ") return;
  }
  std::copy(cells.begin(), cells.end(), row.begin() + static_cast<ptrdiff_t>(start));
}

inline void add_bars(Report& report, const Plot& plot, size_t width) {
  const int64_t tallest = *std::max_element(plot.counts.begin(), plot.counts.end());
  const int levels = 8 * plot.plot_options.height;
  const auto height_of = [&](int64_t count) {
    if (!plot.plot_options.log_counts || count == 0) return bar_height(count, tallest, levels);
    const double share =
        std::log1p(static_cast<double>(count)) / std::log1p(static_cast<double>(tallest));
    return static_cast<size_t>(std::ceil(share * levels));
  };
  for (auto row = static_cast<size_t>(plot.plot_options.height); row-- > 0;) {
    CellRow cells;
    for (size_t column = 0; column < width; ++column) {
      const size_t height = height_of(plot.counts[column * plot.counts.size() / width]);
      cells.emplace_back(
          bar_glyph(std::clamp(height, 8 * row, 8 * row + 8) - 8 * row, plot.options.ascii));
    }
    report.add(row_of(cells));
  }
}

inline void add_axis(Report& report, const Plot& plot, const Stats& stats, size_t width) {
  const bool ascii = plot.options.ascii;
  const int scale = scale_for(plot.low, plot.high);
  const DoubleDouble low = scaled(exact_value(plot.low), scale);
  const double span = (scaled(exact_value(plot.high), scale) - low).hi;
  CellRow axis(width, ascii ? "-" : "─");
  CellRow labels(width, " ");
  const auto mark = [&](DoubleDouble at, const std::string& label) {
    const double place = span == 0 ? 0.5 : (at - low).hi / span;
    if (!is_finite(place) || place < 0 || place > 1) return;
    const size_t column =
        std::min(static_cast<size_t>(place * static_cast<double>(width)), width - 1);
    axis[column] = ascii ? "+" : "┬";
    place_label(labels, column, label);
  };
  const NumberWriter number(plot.options);
  mark(scaled(exact_value(*stats.min), scale), number(*stats.min));
  mark(scaled(exact_value(*stats.max), scale), number(*stats.max));
  const DoubleDouble mean = sum_of(rescaled(stats.moments, scale)) / exact_integer(stats.finite);
  const DoubleDouble spread = scaled({stats.stddev().value_or(0), 0}, scale);
  mark(mean, ascii ? "mean" : "μ");
  if (plot.plot_options.center == PlotOptions::Center::Zero) mark({}, "0");
  mark(mean - spread, ascii ? "-std" : "-σ");
  mark(mean + spread, ascii ? "+std" : "+σ");
  report.add(row_of(axis));
  report.add(row_of(labels));
}

inline std::string plot_text(const Plot& plot) {
  Report report(plot.options);
  report.add(report.line(plot.summary));
  if (plot.counts.empty() || !plot.summary.stats || !plot.summary.stats->min) return report.text();
  // Every bin is as wide as the others, or a wider one would look like more values.
  const size_t bins = plot.counts.size();
  const size_t width =
      std::max(static_cast<size_t>(plot.plot_options.width.value_or(0)) / bins, size_t{1}) * bins;
  add_bars(report, plot, width);
  add_axis(report, plot, *plot.summary.stats, width);
  std::string note =
      "tallest bar " + std::to_string(*std::max_element(plot.counts.begin(), plot.counts.end()));
  if (plot.plot_options.log_counts) note += ", log scale";
  if (plot.plot_options.skip_zeros)
    note += ", " + counted(plot.summary.stats->zeros, "zero") + " left out";
  report.add(report.writer().muted(note));
  return report.text();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Plot& plot) { return detail::plot_text(plot); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Plot& plot) {
  return detail::write_colored(stream, plot);
}

}  // namespace lovely
