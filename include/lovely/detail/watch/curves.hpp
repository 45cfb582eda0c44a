// Draws a history: as a sparkline, or as a line chart.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/detail/watch/history.hpp"

LOVELY_BEGIN_DETAIL

/// Merges a history into columns that cover `steps`, which all curves of a view share.
inline std::vector<Stretch> in_columns(const History& history, const Stretch& steps, size_t count) {
  std::vector<Stretch> columns(count);
  const auto column_of = [&](int64_t step) {
    const Wide span = std::max<int64_t>(steps.last - steps.first, 1);
    return static_cast<size_t>(
        (Wide{step - steps.first} * static_cast<Wide>(count - 1) + span / 2) / span);
  };
  for (const Stretch& stretch : history.stretches()) {
    for (size_t i = column_of(stretch.first); i <= column_of(stretch.last); ++i)
      columns[i].merge(stretch);
  }
  return columns;
}

/// Maps values to heights from 0 to 1.
struct Scale {
  double low = infinity();
  double high = -infinity();
  bool is_logarithmic = false;

  double height_of(double x) const {
    if (x <= low || high <= low) return 0;
    // The halves keep a range of huge numbers from overflowing.
    return std::min(is_logarithmic
                        ? (std::log(x) - std::log(low)) / (std::log(high) - std::log(low))
                        : (x / 2 - low / 2) / (high / 2 - low / 2),
                    1.0);
  }
};

/// Each column shows its highest value, and a `!` if it had a NaN or an Inf. A size gets a
/// logarithmic scale that spans at least a factor of two, so that a steady one looks flat.
inline std::string history_sparkline(const std::vector<Stretch>& columns, bool is_size,
                                     const Report& report, bool ascii) {
  Scale scale{infinity(), -infinity(), is_size};
  for (const Stretch& column : columns) {
    if (!column.has_values() || (is_size && column.high == 0)) continue;
    scale.low = std::min(scale.low, column.high);
    scale.high = std::max(scale.high, column.high);
  }
  if (is_size && scale.high < 2 * scale.low) {
    const double middle = std::sqrt(scale.low) * std::sqrt(scale.high);
    scale = {middle / std::sqrt(2.0), middle * std::sqrt(2.0), true};
  }
  std::string text;
  for (const Stretch& column : columns) {
    if (column.is_broken) {
      text += report.writer().alert("!");
    } else if (!column.has_values() || (is_size && column.high == 0)) {
      text += column.has_values() ? "0" : " ";
    } else {
      text +=
          bar_glyph(1 + static_cast<size_t>(std::round(7 * scale.height_of(column.high))), ascii);
    }
  }
  return text;
}

/// A line through the lowest and the highest value of each column of dots. A cell has 2 by 4 of
/// them in Braille, and one in ASCII.
class LineChart {
 public:
  LineChart(const History& history, const Stretch& steps, size_t width, size_t height, bool ascii)
      : across_(ascii ? 1 : 2),
        down_(ascii ? 1 : 4),
        cells_(height, std::vector<unsigned>(width)),
        is_broken_(width) {
    const std::vector<Stretch> columns = in_columns(history, steps, width * across_);
    Stretch all;
    for (const Stretch& column : columns) all.merge(column);
    scale_ = {all.low, all.high, all.low > 0 && all.high > 100 * all.low};
    std::optional<size_t> previous;
    for (size_t x = 0; x < columns.size(); ++x) {
      if (columns[x].is_broken) is_broken_[x / across_] = true;
      if (columns[x].has_values()) {
        draw_span(x, level_of(columns[x].low), level_of(columns[x].high));
        if (previous) connect(*previous, columns[*previous], x, columns[x]);
      }
      if (!columns[x].is_empty())
        previous = columns[x].has_values() ? std::optional(x) : std::nullopt;
    }
  }

  const Scale& scale() const { return scale_; }
  bool is_broken(size_t column) const { return is_broken_[column]; }

  /// The top row is 0.
  std::string row(size_t index) const {
    std::string text;
    for (const unsigned dots : cells_[index]) {
      if (dots == 0 || across_ == 1) {
        text += dots == 0 ? ' ' : '*';
      } else {
        text += {'\xe2', static_cast<char>(0xa0U | dots >> 6U),
                 static_cast<char>(0x80U | (dots & 0x3fU))};
      }
    }
    return text.erase(text.find_last_not_of(' ') + 1);
  }

 private:
  double level_of(double value) const {
    return scale_.height_of(value) * static_cast<double>(cells_.size() * down_ - 1);
  }

  void draw_span(size_t x, double from, double to) {
    constexpr std::array<std::array<unsigned, 4>, 2> kBrailleBits{
        {{1, 2, 4, 64}, {8, 16, 32, 128}}};
    const auto last = static_cast<size_t>(std::round(std::max(from, to)));
    for (auto level = static_cast<size_t>(std::round(std::min(from, to))); level <= last; ++level) {
      const size_t y = cells_.size() * down_ - 1 - level;
      cells_[y / down_][x / across_] |= kBrailleBits[x % across_][y % down_];
    }
  }

  /// Joins the nearest ends of two columns.
  void connect(size_t left, const Stretch& before, size_t right, const Stretch& after) {
    const double start = std::clamp(after.low, before.low, before.high);
    const double from = level_of(start);
    const double slope = (level_of(std::clamp(start, after.low, after.high)) - from) /
                         static_cast<double>(right - left);
    for (size_t x = left + 1; x <= right; ++x) {
      const double level = from + slope * static_cast<double>(x - left);
      draw_span(x, magnitude(slope) > 1 ? level - slope + std::copysign(1.0, slope) : level, level);
    }
  }

  size_t across_;
  size_t down_;
  std::vector<std::vector<unsigned>> cells_;
  std::vector<bool> is_broken_;
  Scale scale_;
};

LOVELY_END_DETAIL
