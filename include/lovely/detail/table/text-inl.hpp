// A table as text.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/grid.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/sparkline.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/table/alarm.hpp"
#include "lovely/format/theme.hpp"
#include "lovely/types/table.hpp"

LOVELY_BEGIN_DETAIL

class TableWriter {
 public:
  explicit TableWriter(const Table& table)
      : table_(table), report_(table.options), number_(table.options) {
    const bool ascii = table.options.ascii;
    rows_.push_back({{{"name"},
                      {"shape"},
                      {"dtype"},
                      {"device"},
                      {"size"},
                      {"min"},
                      {"histogram"},
                      {"max"},
                      {ascii ? "mean" : "μ"},
                      {ascii ? "std" : "σ"},
                      {"zeros"},
                      {"flags"},
                      {"grad"}}});
    for (const Table::Row& row : table.rows) rows_.push_back(cells_of(row, table.has_gradients));
    for (size_t column = 0; column < End; ++column) {
      for (size_t row = 1; row < rows_.size(); ++row)
        widths_[column] = std::max(widths_[column], columns_of(rows_[row][column].text));
      if (widths_[column] > 0)
        widths_[column] = std::max(widths_[column], columns_of(rows_[0][column].text));
    }
    fit(width());
  }

  std::string text() {
    for (size_t row = 0; row < rows_.size() && rows_.size() > 1; ++row)
      report_.add(row_text(rows_[row]));
    if (table_.omitted_rows > 0)
      report_.add("... " + counted(table_.omitted_rows, "row") + " left out");
    add_not_shown();
    add_totals();
    return report_.text();
  }

 private:
  enum ColumnName : size_t {
    Name,
    Sizes,
    Type,
    Device,
    Size,
    Min,
    Bars,
    Max,
    Mean,
    Std,
    Zeros,
    Flags,
    Grad,
    End
  };
  struct Cell {
    std::string text;
    bool alarming = false;
    /// Stands in for a text that does not fit.
    std::string brief = {};
  };
  using Cells = std::array<Cell, End>;

  /// The state word and the flags, unpainted.
  Cell remarks(const Summary& summary) const {
    const auto text_under = [&](const Options& options) {
      const LineWriter writer(options, blank_);
      std::string text = writer.state(summary);
      if (summary.stats) add_field(text, writer.flags(*summary.stats));
      return text;
    };
    // A narrow cell is cut at its end, where NaN would be.
    std::string brief = text_under(not_counting_);
    if (const size_t nan = brief.find(" NaN!"); nan != std::string::npos)
      brief = "NaN! " + brief.erase(nan, 5);
    return {text_under(counting_), false, brief};
  }

  size_t width() const {
    return static_cast<size_t>(std::max(table_.width.value_or(INT32_MAX), kNarrowestTable));
  }

  void add_totals() {
    std::string line;
    const auto add = [&](const std::string& label, int64_t count) {
      const std::string field = label + ": " + count_text(count);
      if (!line.empty() && line.size() + 2 + field.size() > width())
        report_.add(std::exchange(line, ""));
      line += (line.empty() ? "" : ", ") + field;
    };
    if (table_.parameter_elements > 0) add("parameters", table_.parameter_elements);
    if (table_.parameter_elements > 0 || table_.trainable_elements > 0)
      add("trainable", table_.trainable_elements);
    if (table_.buffer_elements > 0) add("buffers", table_.buffer_elements);
    if (!line.empty()) report_.add(line);
    if (table_.is_training) {
      line = *table_.is_training ? "mode: training" : "mode: eval";
      if (!table_.in_other_mode.empty())
        line += ", but for " + first_few(table_.in_other_mode, [&](const std::string& path) {
                  return report_.name(path);
                });
      report_.add(line);
    }
    report_.add("total: " + count_text(table_.total_elements) +
                (table_.total_elements == 1 ? " element, " : " elements, ") +
                bytes_text(table_.total_bytes));
  }

  void add_not_shown() {
    const size_t listed = std::min<size_t>(table_.not_shown.size(), 10);
    for (size_t i = 0; i < listed; ++i) {
      report_.add(report_.writer().alert(
          shortened("not shown: " + report_.skipped(table_.not_shown[i]), width(), false)));
    }
    if (listed < table_.not_shown.size())
      report_.add("... and " + std::to_string(table_.not_shown.size() - listed) +
                  " more not shown");
  }

  Cell gradient_cell(const Summary& summary, bool expected) const {
    if (summary.grad_state == Summary::Grad::NotRequired) return {};
    if (summary.grad_state == Summary::Grad::NonLeaf) return {"non-leaf"};
    if (summary.grad_state == Summary::Grad::None)
      return {expected ? "missing!" : "None", expected};
    if (!summary.grad) return {"*"};
    if (Cell cell = remarks(*summary.grad); !cell.text.empty()) {
      cell.alarming = alarm_of(*summary.grad, false) != Alarm::None;
      if (const std::optional<Stats>& stats = summary.grad->stats;
          stats && stats->zeros > 0 && !is_all_zeros(*stats))
        cell.text += " zeros=" + share_text(stats->zeros, value_count(*stats));
      return cell;
    }
    const Stats& stats = summary.grad->stats.value();
    // The largest magnitude in few digits: gradients span too many orders for fixed decimals.
    const double largest =
        std::max(magnitude(stats.min->as<double>()), magnitude(stats.max->as<double>()));
    const std::string size = "max " + decimal_text(largest, 1, true);
    return {
        stats.zeros == 0 ? size : size + " zeros=" + share_text(stats.zeros, value_count(stats)),
        false, size};
  }

  Cells cells_of(const Table::Row& row, bool expects_gradient) const {
    const Summary& summary = row.summary;
    Cells cells;
    cells[Name] = {report_.name(row.name), alarm_of(summary, expects_gradient) == Alarm::Broken};
    cells[Flags] = remarks(summary);
    if (!has_shape(summary)) return cells;
    cells[Sizes] = {shape_text(summary.shape)};
    // The line has no label for float32, but an empty cell would look like a gap.
    const std::string_view label = dtype_label(summary.dtype);
    cells[Type] = {std::string(label.empty() ? "f32" : label)};
    if (!is_strided(summary)) add_field(cells[Type].text, summary.layout);
    if (!is_on_cpu(summary)) cells[Device] = {summary.device};
    if (summary.nbytes)
      cells[Size] = {bytes_text(exact_bytes(*summary.nbytes, summary.numel, summary.element_size))};
    if (summary.stats && summary.stats->min && !is_all_zeros(*summary.stats)) {
      cells[Min] = {number_(*summary.stats->min)};
      cells[Max] = {number_(*summary.stats->max)};
      cells[Mean] = {number_(*summary.stats->mean())};
      if (summary.stats->finite > 1) cells[Std] = {number_(*summary.stats->stddev())};
      if (summary.stats->zeros > 0)
        cells[Zeros] = {share_text(summary.stats->zeros, value_count(*summary.stats))};
      if (summary.stats->histogram)
        cells[Bars] = {sparkline(*summary.stats->histogram, table_.options.ascii)};
    }
    cells[Flags].alarming = summary.state != Summary::State::Meta &&
                            summary.state != Summary::State::Empty && !cells[Flags].text.empty();
    if (!row.tied_to.empty()) add_field(cells[Flags].text, "tied");
    cells[Grad] = gradient_cell(summary, expects_gradient);
    return cells;
  }

  /// Gives up the least telling things first; names, flags and gradients stay.
  void fit(size_t width) {
    const auto excess = [&] {
      size_t total = 0;
      for (const size_t column : widths_) total += column > 0 ? column + 2 : 0;
      return total > width + 2 ? total - width - 2 : 0;
    };
    const auto narrow = [&](ColumnName column, size_t least) {
      if (widths_[column] > least) widths_[column] -= std::min(excess(), widths_[column] - least);
    };
    const auto drop = [&](std::initializer_list<ColumnName> columns) {
      if (excess() == 0) return;
      for (const ColumnName column : columns) widths_[column] = 0;
    };
    narrow(Flags, 40);
    narrow(Grad, 40);
    narrow(Name, 32);
    drop({Size});
    drop({Min, Max});
    drop({Device, Type});
    narrow(Name, 24);
    drop({Bars});
    drop({Sizes});
    drop({Mean, Std});
    drop({Zeros});
    narrow(Name, 12);
    narrow(Grad, 10);
    narrow(Flags, 10);
  }

  std::string row_text(const Cells& cells) const {
    std::string line;
    for (size_t column = 0; column < End; ++column) {
      if (widths_[column] == 0) continue;
      const Cell& cell = cells[column];
      const bool is_brief = !cell.brief.empty() && columns_of(cell.text) > widths_[column];
      const std::string text =
          shortened(is_brief ? cell.brief : cell.text, widths_[column], column == Name);
      const std::string padding(widths_[column] - columns_of(text), ' ');
      const bool right = column >= Size && column <= Zeros && column != Bars;
      line += right ? padding : "";
      line += cell.alarming ? report_.writer().alert(text) : text;
      line += right ? "  " : padding + "  ";
    }
    return line.erase(line.find_last_not_of(' ') + 1);
  }

  const Table& table_;
  Report report_;
  Theme blank_ = Theme::blank();
  Options counting_ = with_counts(table_.options);
  Options not_counting_ = with_counts(table_.options, false);
  NumberWriter number_;
  std::vector<Cells> rows_;
  std::array<size_t, End> widths_{};
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Table& table) { return detail::TableWriter(table).text(); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Table& table) {
  const std::optional<detail::TerminalSize> terminal = detail::terminal_size(stream);
  if (table.width || !terminal) return detail::write_colored(stream, table);
  Table fitted = table;
  fitted.width = std::max(terminal->columns, detail::kNarrowestTable);
  return detail::write_colored(stream, fitted);
}

}  // namespace lovely
