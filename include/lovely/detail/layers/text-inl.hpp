// A LayerReport as text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "lovely/detail/format/grid.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/layers/folding.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/layers.hpp"

LOVELY_BEGIN_DETAIL

class LayerWriter {
 public:
  explicit LayerWriter(const LayerReport& layers)
      : layers_(layers), report_(counting_), number_(counting_) {}

  std::string text() {
    if (!layers_.problem.empty())
      report_.add(report_.writer().alert(report_.name(layers_.problem)));
    if (layers_.omitted_operators > 0)
      report_.add("... " + counted(layers_.omitted_operators, "earlier operator") + " left out");
    add_rows();
    if (!layers_.not_walked.empty())
      report_.add(report_.writer().alert("not looked into: ") +
                  first_few(layers_.not_walked,
                            [&](const Skipped& item) { return report_.skipped(item); }));
    if (layers_.failure) advice_.note(layers_.failure->site);
    advice_.add_to(report_);
    if (layers_.failure) add_failure(*layers_.failure);
    return report_.text();
  }

 private:
  using Row = LayerReport::Row;
  using Cell = Grid::Cell;

  static std::string milliseconds(double seconds) { return decimal_text(seconds * 1e3, 2, false); }
  static std::string rms_text(const Stats& stats) {
    return decimal_text(root_mean_square(stats), 1, true);
  }

  void add_rows() {
    const std::vector<Row>& rows = layers_.rows;
    const bool ascii = counting_.ascii;
    Grid grid({{"module"},
               {"operator"},
               {"line"},
               {"output"},
               {"min", true},
               {"max", true},
               {ascii ? "mean" : "μ", true},
               {ascii ? "std" : "σ", true},
               {"zeros", true},
               {"flags"},
               {"params", true},
               {"ms", true},
               {"grad rms"}});
    const std::vector<bool> folded =
        layers_.fold ? folded_rows(rows) : std::vector<bool>(rows.size());
    for (size_t i = 0; i < rows.size();) {
      size_t end = i;
      while (end < rows.size() && folded[end]) ++end;
      if (end > i + 1) {
        grid.add_note(folded_text(i, end));
        i = end;
      } else {
        grid.add_row(cells_of(rows[i++]));
      }
    }
    grid.write(report_);
    if (rows.empty() || layers_.pass == 0) return;
    double seconds = 0;
    for (const Row& row : rows) seconds += row.seconds;
    report_.add(fmt::format("pass {}: {}, {} ms", layers_.pass,
                            counted(static_cast<int64_t>(rows.size()), "row"),
                            milliseconds(seconds)));
  }

  std::string folded_text(size_t first, size_t end) const {
    std::vector<double> sizes;
    std::vector<double> gradients;
    for (size_t i = first; i < end; ++i) {
      const Row& row = layers_.rows[i];
      if (row.output.stats) sizes.push_back(root_mean_square(*row.output.stats));
      if (row.grad && row.grad->stats) gradients.push_back(root_mean_square(*row.grad->stats));
    }
    const auto range_text = [](const char* name, const std::vector<double>& values) -> std::string {
      if (values.empty()) return "";
      const auto [low, high] = std::minmax_element(values.begin(), values.end());
      return fmt::format("{} {} to {}", name, decimal_text(*low, 1, true),
                         decimal_text(*high, 1, true));
    };
    return fmt::format("... {} rows alike, {} to {}", end - first,
                       report_.name(layers_.rows[first].name),
                       report_.name(layers_.rows[end - 1].name)) +
           range_text(": rms", sizes) + range_text(", grad rms", gradients);
  }

  std::string operators_text(const Row& row) const {
    const auto brief = [&](const std::string& op) {
      return report_.name(op.rfind("aten::", 0) == 0 ? op.substr(6) : op);
    };
    const std::vector<std::string>& all = row.operators;
    if (all.size() <= 2) return shortened(join(all, ", ", brief), 28, true);
    return shortened(fmt::format("{}..{} ({})", brief(all.front()), brief(all.back()), all.size()),
                     28, true);
  }

  /// The state and the flags, unpainted.
  std::string flags_text(const Summary& summary) const {
    const LineWriter writer(counting_, blank_);
    std::string text = writer.state(summary);
    if (summary.stats) add_field(text, writer.flags(*summary.stats));
    return text;
  }

  Cell gradient_cell(const Row& row) const {
    if (!row.grad) return {!layers_.has_gradients ? "" : row.is_grad_hidden ? "?" : "none"};
    const std::string flags = flags_text(*row.grad);
    return flags.empty() && row.grad->stats ? Cell{rms_text(*row.grad->stats)} : Cell{flags, true};
  }

  std::vector<Cell> cells_of(const Row& row) {
    const Summary& output = row.output;
    advice_.note(row.site);
    std::string shape = shape_text(output.shape);
    add_field(shape, dtype_label(output.dtype));
    const bool has_range = output.stats && output.stats->min;
    const Stats stats = output.stats.value_or(Stats());
    Site code = row.site;
    code.function = "";  // It is long, and the offset tells the rows apart.
    return {{report_.name(module_text(row.site))},
            {operators_text(row)},
            {report_.name(code_text(code))},
            {shape},
            {has_range ? number_(*stats.min) : ""},
            {has_range ? number_(*stats.max) : ""},
            {stats.finite > 1 ? number_(*stats.mean()) : ""},
            {stats.finite > 1 ? number_(*stats.stddev()) : ""},
            {stats.zeros > 0 ? share_text(stats.zeros, value_count(stats)) : ""},
            {flags_text(output), is_broken(output, true)},
            {row.parameters > 0 ? count_text(row.parameters) : ""},
            {milliseconds(row.seconds)},
            gradient_cell(row)};
  }

  void add_failure(const LayerReport::Failure& failure) {
    std::string name = failure.op;
    if (!failure.backward_node.empty() && failure.backward_node != failure.op)
      name += " in " + failure.backward_node;
    if (!failure.forward_op.empty()) name += ", the backward of " + failure.forward_op + ',';
    report_.add(report_.name(name) + report_.writer().alert(" threw") +
                report_.name(site_clause(failure.site)));
    add_callers(report_, failure.site);
    for (const LayerReport::Failure::Input& input : failure.inputs) {
      report_.add(
          "  input  " +
          report_.name(input.name + (input.parameter.empty() ? "" : " (" + input.parameter + ')')) +
          ": " + report_.line(input.summary));
    }
    if (failure.has_run_before)
      report_.add("An earlier backward pass has run through that call, and freed what it saved.");
    if (failure.changes.empty()) return;
    report_.add("That call saved tensors for the backward pass, and afterwards:");
    for (const LayerReport::Failure::Change& change : failure.changes)
      report_.add(report_.name("  its " + change.tensor + " was changed in place by " + change.op +
                               site_clause(change.site)));
  }

  const LayerReport& layers_;
  Options counting_ = with_counts(layers_.options);
  Report report_;
  Theme blank_ = Theme::blank();
  NumberWriter number_;
  LineAdvice advice_;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const LayerReport& report) {
  return detail::LayerWriter(report).text();
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const LayerReport& report) {
  return detail::write_colored(stream, report);
}

}  // namespace lovely
