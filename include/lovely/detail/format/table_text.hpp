// A table as text and as JSON. Included by table.hpp, after its types.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/summary_json.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr int kNarrowestTable = 40;

/// The terminal columns of text. East Asian characters and emoji take two.
inline size_t columns_of(std::string_view text) {
  size_t columns = 0;
  for_each_character(text, [&](std::string_view /*bytes*/, int code) {
    const bool wide =
        (code >= 0x2e80 && code < 0xd7a4) || (code >= 0xff01 && code <= 0xff60) || code >= 0x1f300;
    columns += wide ? 2 : 1;
  });
  return columns;
}

/// A name keeps its end, where the layer's number and the parameter are; other text its start.
inline std::string shortened(const std::string& text, size_t columns, bool is_name) {
  const size_t total = columns_of(text);
  if (total <= columns) return text;
  std::string kept;
  size_t position = 0;
  for_each_character(text, [&](std::string_view bytes, int /*code*/) {
    if ((is_name ? total - position : position + columns_of(bytes)) <= columns - 2) kept += bytes;
    position += columns_of(bytes);
  });
  return is_name ? ".." + kept : kept + "..";
}

class TableWriter {
 public:
  explicit TableWriter(const Table& table)
      : table_(table),
        report_(table.options),
        bare_(table.options, blank_),
        number_(table.options) {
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
                      {"flags"},
                      {"grad"}}});
    for (const Table::Row& row : table.rows) rows_.push_back(cells_of(row, table.has_gradients));
    for (size_t column = 0; column < End; ++column) {
      for (size_t row = 1; row < rows_.size(); ++row)
        widths_[column] = std::max(widths_[column], columns_of(rows_[row][column].text));
      if (widths_[column] > 0)
        widths_[column] = std::max(widths_[column], columns_of(rows_[0][column].text));
    }
    if (table.width) fit(static_cast<size_t>(std::max(*table.width, kNarrowestTable)));
  }

  std::string text() {
    for (size_t row = 0; row < rows_.size() && rows_.size() > 1; ++row)
      report_.add(row_text(rows_[row]));
    if (table_.omitted_rows > 0)
      report_.add("... " + counted(table_.omitted_rows, "row") + " left out");
    const auto millions = static_cast<double>(table_.total_elements) / 1e6;
    report_.add("total: " +
                (millions < 1 ? counted(table_.total_elements, "element")
                              : decimal_text(millions, 1, false) + "M elements") +
                ", " + bytes_text(table_.total_bytes));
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
    Flags,
    Grad,
    End
  };
  struct Cell {
    std::string text;
    bool alarming = false;
  };
  using Cells = std::array<Cell, End>;

  /// The state and the flags.
  std::string remarks(const Summary& it) const {
    std::string text = bare_.state(it);
    if (it.stats) add_field(text, bare_.flags(*it.stats));
    return text;
  }

  Cell gradient_cell(const Summary& it, bool expected) const {
    if (it.grad_state == Summary::Grad::NotRequired) return {};
    if (it.grad_state == Summary::Grad::NonLeaf) return {"non-leaf"};
    if (it.grad_state == Summary::Grad::None) return {expected ? "missing!" : "None", expected};
    if (!it.grad) return {"*"};
    if (std::string text = remarks(*it.grad); !text.empty())
      return {text, alarm_level(*it.grad, false) > 0};
    const Stats& stats = it.grad->stats.value();
    // The largest magnitude in few digits: gradients span too many orders for fixed decimals.
    const double largest =
        std::max(magnitude(stats.min->as<double>()), magnitude(stats.max->as<double>()));
    return {"max " + decimal_text(largest, 1, true)};
  }

  Cells cells_of(const Table::Row& row, bool expects_gradient) const {
    const Summary& it = row.summary;
    Cells cells;
    cells[Name] = {report_.name(row.name), alarm_level(it, expects_gradient) > 1};
    cells[Flags] = {remarks(it)};
    if (!has_shape(it)) return cells;
    cells[Sizes] = {shape_text(it.shape)};
    cells[Type] = {it.dtype == "float32" ? "f32" : std::string(dtype_label(it.dtype))};
    if (it.layout != "strided") add_field(cells[Type].text, it.layout);
    if (it.device != "cpu") cells[Device] = {it.device};
    if (it.nbytes) cells[Size] = {bytes_text(exact_bytes(*it.nbytes, it.numel, it.element_size))};
    if (it.stats && it.stats->min && !is_all_zeros(*it.stats)) {
      cells[Min] = {number_(*it.stats->min)};
      cells[Max] = {number_(*it.stats->max)};
      cells[Mean] = {number_(*it.stats->mean())};
      if (it.stats->finite > 1) cells[Std] = {number_(*it.stats->stddev())};
      if (it.stats->histogram)
        cells[Bars] = {sparkline(*it.stats->histogram, table_.options.ascii)};
    }
    cells[Flags].alarming = it.state != Summary::State::Meta && it.state != Summary::State::Empty &&
                            !cells[Flags].text.empty();
    if (!row.tied_to.empty()) add_field(cells[Flags].text, "tied");
    cells[Grad] = gradient_cell(it, expects_gradient);
    return cells;
  }

  /// Gives up the least telling things first; names, flags and gradients stay.
  void fit(size_t width) {
    const auto excess = [&] {
      size_t total = 0;
      for (const size_t it : widths_) total += it > 0 ? it + 2 : 0;
      return total > width + 2 ? total - width - 2 : 0;
    };
    const auto narrow = [&](ColumnName column, size_t least) {
      if (widths_[column] > least) widths_[column] -= std::min(excess(), widths_[column] - least);
    };
    const auto drop = [&](std::initializer_list<ColumnName> columns) {
      if (excess() == 0) return;
      for (const ColumnName column : columns) widths_[column] = 0;
    };
    narrow(Flags, 24);
    narrow(Grad, 24);
    narrow(Name, 32);
    drop({Size});
    drop({Min, Max});
    drop({Device, Type});
    narrow(Name, 24);
    drop({Bars});
    drop({Sizes});
    drop({Mean, Std});
    narrow(Name, 12);
    narrow(Grad, 10);
    narrow(Flags, 10);
  }

  std::string row_text(const Cells& cells) const {
    std::string line;
    for (size_t column = 0; column < End; ++column) {
      if (widths_[column] == 0) continue;
      const std::string text = shortened(cells[column].text, widths_[column], column == Name);
      const std::string padding(widths_[column] - columns_of(text), ' ');
      const bool right = column >= Size && column <= Std && column != Bars;
      line += right ? padding : "";
      line += cells[column].alarming ? report_.writer().alert(text) : text;
      line += right ? "  " : padding + "  ";
    }
    return line.erase(line.find_last_not_of(' ') + 1);
  }

  const Table& table_;
  Report report_;
  Theme blank_ = Theme::blank();
  LineWriter bare_;
  NumberWriter number_;
  std::vector<Cells> rows_;
  std::array<size_t, End> widths_{};
};

inline Json table_json(const Table& table) {
  const auto row = [](const Table::Row& it) {
    return Json::object({{"name", it.name},
                         {"tied_to", string_or_null(it.tied_to)},
                         {"summary", json(it.summary)}});
  };
  return Json::object({
      {"version", kJsonVersion},
      {"rows", Json::array(table.rows, row)},
      {"omitted_rows", table.omitted_rows},
      {"has_gradients", table.has_gradients},
      {"total_elements", table.total_elements},
      {"total_bytes", table.total_bytes},
  });
}

LOVELY_END_DETAIL
