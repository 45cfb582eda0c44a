// A divergence as text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/sites/text.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

class DivergenceWriter {
 public:
  explicit DivergenceWriter(const Divergence& divergence)
      : divergence_(divergence), report_(divergence.options) {
    for (const Row& row : divergence.rows) {
      name_width_ = std::clamp(columns_of(report_.path(row.name)), name_width_, kWidestName);
      if (row.limit > 0 && row.limit < 1e-8) decades_ = 16;
    }
  }

  std::string text() {
    add_verdict();
    for (const std::string& hint : divergence_.hints) report_.add("  hint: " + report_.name(hint));
    if (divergence_.could_hide > 0)
      report_.add("Noise could hide a bug that changes a layer by up to " +
                  brief(divergence_.could_hide) + '.');
    add_unchecked();
    advice_.add_to(report_);
    if (!divergence_.not_compared.empty())
      report_.add(report_.writer().alert("not compared: ") +
                  first_few(divergence_.not_compared,
                            [&](const Skipped& item) { return report_.skipped(item); }));
    add_rows();
    return report_.text();
  }

 private:
  using Row = Divergence::Row;
  using Status = Divergence::Status;
  using Rows = std::vector<Row>::const_iterator;

  static constexpr size_t kWidestName = 44;
  static constexpr int kBarWidth = 24;

  static std::string brief(double error) { return error == 0 ? "0" : decimal_text(error, 1, true); }
  static std::string error_text(const Row& row) {
    return row.error ? (row.is_estimate ? "~" : "") + brief(*row.error) : "";
  }

  static int64_t count(Rows begin, Rows end, Status status) {
    return std::count_if(begin, end, [&](const Row& row) { return row.status == status; });
  }

  /// As in "12 match, 3 not seen".
  static std::string tally(Rows begin, Rows end) {
    std::string text;
    for (const auto& [status, word] :
         {std::pair{Status::Matches, " match"}, std::pair{Status::Departs, " depart"},
          std::pair{Status::NotSeen, " not seen"}}) {
      if (const int64_t found = count(begin, end, status); found > 0)
        text += (text.empty() ? "" : ", ") + std::to_string(found) + word;
    }
    return text;
  }

  static double largest_error(Rows begin, Rows end) {
    double largest = 0;
    for (; begin != end; ++begin)
      largest = std::max(largest, begin->error <= begin->limit ? begin->error.value_or(0) : 0);
    return largest;
  }

  Rows first_departing() const {
    return std::find_if(divergence_.rows.begin(), divergence_.rows.end(),
                        [](const Row& row) { return row.status == Status::Departs; });
  }

  void add_verdict() {
    const std::vector<Row>& rows = divergence_.rows;
    if (!divergence_.problem.empty())
      return report_.add(
          report_.writer().alert(divergence_.cannot_tell ? "cannot tell: " : "no verdict: ") +
          report_.name(divergence_.problem));
    if (!divergence_.first) {
      return report_.add(fmt::format(
          "no divergence in {}{}: {}; the largest relative error is {}",
          counted(static_cast<int64_t>(rows.size()), "tensor"),
          divergence_.passes > 1 ? fmt::format(" of {} passes", divergence_.passes) : "",
          tally(rows.begin(), rows.end()), brief(largest_error(rows.begin(), rows.end()))));
    }
    std::string line =
        report_.writer().alert(divergence_.is_input ? "the inputs differ at " : "departs at ") +
        report_.path(*divergence_.first);
    if (divergence_.passes > 1 && divergence_.pass > 0)
      line += fmt::format(", in pass {} of {}", divergence_.pass, divergence_.passes);
    const Row none;
    const Row& row =
        first_departing() != rows.end() && !divergence_.is_operator ? *first_departing() : none;
    const bool is_whole = row.error > row.limit;
    if (is_whole) {
      line += ": relative error " + error_text(row);
      if (!row.is_estimate) line += ", where noise explains " + brief(row.limit);
    } else if (row.worst) {
      line +=
          fmt::format(": relative error {} in {}, where noise explains {}", brief(row.worst->error),
                      report_.name(row.worst->name), brief(row.worst->limit));
    }
    report_.add(line);
    if (is_whole && row.worst)
      report_.add(fmt::format("  worst      {}, with {}", report_.name(row.worst->name),
                              brief(row.worst->error)));
    if (const std::string site = to_string(divergence_.site); !site.empty())
      report_.add("  made at    " + report_.name(site));
    advice_.note(divergence_.site);
    if (divergence_.is_operator) return add_callers(report_, divergence_.site);
    report_.add("  last good  " +
                (divergence_.last_good ? report_.path(*divergence_.last_good) : "none"));
    add_operators();
    if (divergence_.actual) report_.add("  actual     " + report_.line(*divergence_.actual));
    if (divergence_.expected) report_.add("  expected   " + report_.line(*divergence_.expected));
  }

  /// The bound on the noise does not cover these, and their rows may be folded away.
  void add_unchecked() {
    std::vector<std::string> names;
    std::vector<std::string> parts;
    std::set<std::string> known;
    for (auto row = divergence_.rows.cbegin(), end = first_departing(); row != end; ++row) {
      const bool is_partial = row->note.find("the others") != std::string::npos;
      // A layer is named once for all passes.
      if ((row->status != Status::NotSeen && !is_partial) ||
          !known.insert(row->name.substr(0, row->name.rfind('#'))).second)
        continue;
      is_partial ? parts.push_back(row->name + " (" + row->note + ')') : names.push_back(row->name);
    }
    if (!parts.empty() && divergence_.problem.empty())
      report_.add("Checked in part: " +
                  first_few(parts, [&](const std::string& part) { return report_.name(part); }));
    if (!names.empty() && divergence_.problem.empty())
      report_.add("Not seen, and so unchecked: " +
                  first_few(names, [&](const std::string& name) { return report_.path(name); }));
  }

  /// A line of the report for each line of the port.
  void add_operators() {
    const std::vector<std::string>& all = divergence_.operators;
    const auto code = [&](size_t i) {
      const bool has_line =
          i < divergence_.operator_sites.size() && divergence_.operator_sites[i].line > 0;
      return has_line ? " at " + code_text(divergence_.operator_sites[i]) : "";
    };
    std::string line = "  operators  ";
    for (size_t i = 0; i < all.size(); ++i) {
      line += report_.name(all[i].rfind("aten::", 0) == 0 ? all[i].substr(6) : all[i]);
      if (i + 1 < all.size() && code(i + 1) == code(i)) {
        line += ", ";
      } else {
        report_.add(std::exchange(line, std::string(13, ' ')) + report_.name(code(i)));
      }
    }
  }

  void add_rows() {
    const std::vector<Row>& rows = divergence_.rows;
    if (count(rows.begin(), rows.end(), Status::NotSeen) == static_cast<int64_t>(rows.size()))
      return;
    report_.add(report_.writer().muted(
        fmt::format("\n{:<{}}  {:>8}  {:<10}{:<13}1", "tensor", name_width_, "error",
                    fmt::format("1e-{}", decades_), fmt::format("1e-{}", decades_ / 2))));
    const auto first = first_departing();
    add_folded(rows.begin(), first, 1, 4, 12);
    add_folded(first, rows.end(), 8, 2, 24);
  }

  /// A run of more than `most` rows shows only its ends.
  void add_folded(Rows begin, Rows end, ptrdiff_t head, ptrdiff_t tail, ptrdiff_t most) {
    for (auto row = begin; row != end; ++row) {
      if (end - begin > most && row == begin + head) {
        std::string text = "... " + tally(row, end - tail);
        if (count(row, end - tail, Status::Departs) == 0)
          text += ", up to " + brief(largest_error(row, end - tail));
        report_.add(report_.writer().muted(text));
        row = end - tail;
      }
      add_row(*row, row == begin && row->status == Status::Departs);
    }
  }

  void add_row(const Row& row, bool is_first) {
    std::string line = shortened(report_.path(row.name), name_width_, true);
    line.append(name_width_ - columns_of(line), ' ');
    line += fmt::format("  {:>8}", row.error ? error_text(row) : "not seen");
    const std::string bar = bar_of(row.error.value_or(0));
    if (!bar.empty())
      line += "  " + (row.status == Status::Departs ? report_.writer().alert(bar) : bar);
    if (is_first)
      line += report_.writer().alert(divergence_.options.ascii ? " <- first" : " ← first");
    if (!row.note.empty()) line += ' ' + report_.writer().muted('(' + report_.name(row.note) + ')');
    report_.add(line);
  }

  std::string bar_of(double error) const {
    if (!(error > 0)) return "";
    const double share = 1 + std::log10(std::min(error, 1.0)) / decades_;
    std::string bar;
    for (int i = 0; i < std::max(1.0, std::round(share * kBarWidth)); ++i)
      bar += divergence_.options.ascii ? "#" : "▇";
    return bar;
  }

  const Divergence& divergence_;
  Report report_;
  LineAdvice advice_;
  size_t name_width_ = 6;
  int decades_ = 8;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Divergence& divergence) {
  return detail::DivergenceWriter(divergence).text();
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Divergence& divergence) {
  return detail::write_colored(stream, divergence);
}

}  // namespace lovely
