// The table of a Watch's view.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/watch/curves.hpp"
#include "lovely/detail/watch/journal.hpp"

LOVELY_BEGIN_DETAIL

/// Three digits, which is what a curve's end needs.
inline std::string level_text(double x) {
  return is_finite(x) ? fmt::format("{:.3g}", x) : is_nan(x) ? "NaN!" : x > 0 ? "+Inf!" : "-Inf!";
}

struct ShownRow {
  const WatchRow* row;
  bool is_troubled;
};

class RowsWriter {
 public:
  RowsWriter(const std::vector<ShownRow>& rows, const Stretch& steps, size_t width,
             const Options& options, Report& report)
      : rows_(rows), steps_(steps), ascii_(options.ascii), report_(report) {
    size_t points = 1;
    for (const ShownRow& shown : rows) {
      cells_.push_back(cells_of(shown));
      for (size_t column = 0; column < End; ++column)
        widths_[column] = std::max(widths_[column], columns_of(cells_.back()[column]));
      points = std::max(points, shown.row->values.stretches().size());
      if (!shown.row->gradient.stretches().empty()) widths_[GradientCurve] = 1;
    }
    curve_ = std::min<size_t>(points, 32);
    widths_[Curve] = 1;
    for (size_t column = 0; column < End; ++column) {
      if (widths_[column] > 0)
        widths_[column] =
            std::max(widths_[column], is_curve(column) ? curve_ : columns_of(kTitles[column]));
    }
    fit(width);
  }

  void write() {
    Cells titles;
    for (size_t column = 0; column < End; ++column)
      titles[column] = columns_of(kTitles[column]) <= widths_[column] ? kTitles[column] : "";
    report_.add(report_.writer().muted(line_of(titles, nullptr)));
    for (size_t i = 0; i < rows_.size(); ++i) report_.add(line_of(cells_[i], &rows_[i]));
  }

 private:
  enum Column : size_t {
    Name,
    Curve,
    Level,
    GradientCurve,
    Gradient,
    Zeros,
    Dead,
    Update,
    Under,
    Over,
    GradientUnder,
    GradientOver,
    End
  };
  using Cells = std::array<std::string, End>;
  static constexpr std::array<const char*, End> kTitles{"name",     "size",  "rms",     "gradient",
                                                        "grad rms", "zeros", "dead",    "update",
                                                        "under",    "over",  "g.under", "g.over"};

  static bool is_curve(size_t column) { return column == Curve || column == GradientCurve; }

  static std::string size_text(const Measure& measure) {
    return has_nan(measure.stats)   ? "NaN!"
           : has_inf(measure.stats) ? "Inf!"
                                    : level_text(*measure.rms());
  }

  Cells cells_of(const ShownRow& shown) const {
    const Reading& reading = shown.row->latest;
    const auto share = [](const Measure& measure, std::optional<int64_t> count) {
      return count ? share_text(*count, value_count(measure.stats)) : "";
    };
    const Measure& values = *reading.values;
    Cells cells;
    cells[Name] = report_.name(reading.name);
    const bool is_scalar = reading.kind == Reading::Kind::Scalar;
    cells[Level] = is_scalar ? level_text(reading.scalar().as<double>()) : size_text(values);
    if (!is_scalar) cells[Zeros] = share(values, values.stats.zeros);
    cells[Under] = share(values, values.underflows);
    cells[Over] = share(values, values.overflows);
    if (const std::optional<Measure>& gradient = reading.gradient) {
      cells[Gradient] = size_text(*gradient);
      cells[GradientUnder] = share(*gradient, gradient->underflows);
      cells[GradientOver] = share(*gradient, gradient->overflows);
    } else if (reading.requires_gradient) {
      cells[Gradient] = "none";
    }
    if (!reading.silent.empty()) cells[Dead] = share_text(reading.silent_units(), reading.units());
    if (reading.update) cells[Update] = level_text(*reading.update);
    return cells;
  }

  /// Gives up the least telling things first.
  void fit(size_t width) {
    const auto excess = [&] {
      size_t total = 0;
      for (const size_t column : widths_) total += column == 0 ? 0 : column + 2;
      return total - std::min(total, width + 2);
    };
    const auto narrow_name = [&](size_t least) {
      widths_[Name] -= std::min(excess(), widths_[Name] - std::min(widths_[Name], least));
    };
    const auto narrow_curves = [&](size_t least) {
      while (excess() > 0 && curve_ > least) {
        widths_[Curve] = --curve_;
        widths_[GradientCurve] = std::min(widths_[GradientCurve], curve_);
      }
    };
    const auto drop = [&](std::initializer_list<Column> columns) {
      for (const Column column : columns) widths_[column] = excess() > 0 ? 0 : widths_[column];
    };
    narrow_name(40);
    narrow_curves(16);
    narrow_name(24);
    narrow_curves(8);
    narrow_name(16);
    for (const Column column : {Over, Under, GradientOver, GradientUnder}) {
      const auto is_zero = [&](const Cells& cells) {
        return cells[column].empty() || cells[column] == "0%";
      };
      if (std::all_of(cells_.begin(), cells_.end(), is_zero)) drop({column});
    }
    drop({Zeros, Curve, GradientCurve});
    narrow_name(10);
    drop({Over, Under, GradientOver, GradientUnder, Update, Dead});
  }

  /// The titles have no `shown`.
  std::string line_of(const Cells& cells, const ShownRow* shown) const {
    std::string line;
    for (size_t column = 0; column < End; ++column) {
      if (widths_[column] == 0) continue;
      if (shown != nullptr && is_curve(column)) {
        const WatchRow& row = *shown->row;
        const bool is_size = column == GradientCurve || row.latest.kind != Reading::Kind::Scalar;
        line += history_sparkline(
                    in_columns(column == Curve ? row.values : row.gradient, steps_, curve_),
                    is_size, report_, ascii_) +
                "  ";
        continue;
      }
      const std::string text = shortened(cells[column], widths_[column], true);
      const std::string padding(widths_[column] - columns_of(text), ' ');
      const bool is_alarming =
          shown != nullptr &&
          (column == Name ? shown->is_troubled : text.find('!') != std::string::npos);
      const std::string painted = is_alarming ? report_.writer().alert(text) : text;
      line.append(column == Name || is_curve(column) ? painted + padding : padding + painted) +=
          "  ";
    }
    return line.erase(line.find_last_not_of(' ') + 1);
  }

  const std::vector<ShownRow>& rows_;
  Stretch steps_;
  bool ascii_;
  Report& report_;
  std::vector<Cells> cells_;
  std::array<size_t, End> widths_{};
  size_t curve_ = 1;
};

LOVELY_END_DETAIL
