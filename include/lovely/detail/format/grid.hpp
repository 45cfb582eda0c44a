// Lays the cells of a report out in columns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"

LOVELY_BEGIN_DETAIL

/// As in "420" or "81.9M".
inline std::string count_text(int64_t count) {
  if (count == INT64_MAX) return "over 9.2e+18";
  return count < 1000000 ? std::to_string(count)
                         : decimal_text(static_cast<double>(count) / 1e6, 1, false) + 'M';
}

/// A column whose cells are all empty is left out.
class Grid {
 public:
  struct Column {
    std::string title;
    bool is_right = false;
  };
  struct Cell {
    std::string text;
    bool is_alarming = false;
  };

  explicit Grid(std::vector<Column> columns)
      : columns_(std::move(columns)), widths_(columns_.size()) {}

  /// One cell for each column.
  void add_row(std::vector<Cell> cells) {
    for (size_t i = 0; i < cells.size(); ++i)
      widths_[i] = std::max(widths_[i], columns_of(cells[i].text));
    lines_.push_back({std::move(cells), ""});
  }

  /// A line that takes no part in the columns.
  void add_note(std::string note) { lines_.push_back({{}, std::move(note)}); }

  void write(Report& report) const {
    if (lines_.empty()) return;
    std::vector<Cell> titles;
    titles.reserve(columns_.size());
    for (const Column& column : columns_) titles.push_back({column.title});
    report.add(row_text(report, titles));
    for (const Line& line : lines_)
      report.add(line.cells.empty() ? report.writer().muted(line.note)
                                    : row_text(report, line.cells));
  }

 private:
  struct Line {
    std::vector<Cell> cells;
    std::string note;
  };

  std::string row_text(const Report& report, const std::vector<Cell>& cells) const {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (widths_[i] == 0) continue;
      const Cell& cell = cells[i];
      const std::string padding(
          std::max(widths_[i], columns_of(columns_[i].title)) - columns_of(cell.text), ' ');
      line += columns_[i].is_right ? padding : "";
      line += cell.is_alarming ? report.writer().alert(cell.text) : cell.text;
      line += columns_[i].is_right ? "  " : padding + "  ";
    }
    return line.erase(line.find_last_not_of(' ') + 1);
  }

  std::vector<Column> columns_;
  std::vector<size_t> widths_;
  std::vector<Line> lines_;
};

LOVELY_END_DETAIL
