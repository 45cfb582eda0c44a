// The view of a Watch: its verdict, its events, its charts and its rows, in the room that there is.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/watch/curves.hpp"
#include "lovely/detail/watch/journal.hpp"
#include "lovely/detail/watch/rows_text.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr int kNarrowestView = 40;
inline constexpr int kLowestView = 10;

/// The last line of a terminal is left for the cursor.
inline TerminalSize view_size(const std::optional<TerminalSize>& terminal) {
  if (!terminal) return {100, 200};
  return {std::max(terminal->columns, kNarrowestView), std::max(terminal->rows - 1, kLowestView)};
}

class ViewWriter {
 public:
  ViewWriter(const Journal& journal, const Options& options, size_t width, size_t height)
      : journal_(journal),
        options_(options),
        report_(options),
        width_(width),
        height_(height),
        events_(journal.events()) {
    for (const WatchRow& row : journal.rows()) {
      steps_.merge(row.values.stretches().front());
      steps_.merge(row.values.stretches().back());
    }
    for (const WatchEvent& event : events_) trouble_.emplace(event.name, trouble_.size());
    for (const WatchEvent& event : events_) {
      for (const std::string& other : event.others) trouble_.emplace(other, trouble_.size());
    }
  }

  std::string text(const std::string& log_failure) {
    const std::vector<WatchRow>& rows = journal_.rows();
    add_plain(rows.empty()
                  ? "nothing has been watched"
                  : fmt::format(
                        "steps {} to {}: {} watched, {}", steps_.first, steps_.last, rows.size(),
                        events_.empty() ? "no events"
                                        : counted(static_cast<int64_t>(events_.size()), "event")));
    add_events();
    for (const auto& [name, loss] : journal_.losses().all()) {
      // Every run levels off in the end, so this is no event.
      const std::optional<int64_t> since = loss.flat_since(10 * journal_.patience());
      if (since && trouble_.count(name) == 0 && room() > height_ / 2)
        add_plain(fmt::format("{} has stopped falling at step {}", report_.name(name), *since));
    }
    if (!log_failure.empty()) add_alert(report_.name(log_failure));
    if (journal_.lacks_gradients()) {
      const auto has_one = [](const WatchRow& row) { return row.latest.gradient.has_value(); };
      add_alert(
          std::any_of(rows.begin(), rows.end(), has_one)
              ? "all gradients are zero: the model cannot learn, or zero_grad() came before add"
              : "no gradient was seen: add the model after backward() and before zero_grad()");
    }
    if (const std::vector<Skipped> skipped = journal_.skipped(); !skipped.empty())
      add_alert("not watched: " +
                first_few(skipped, [&](const Skipped& item) { return report_.skipped(item); }));

    std::vector<const WatchRow*> rest;
    std::vector<const WatchRow*> scalars;
    for (const WatchRow& row : rows)
      (row.latest.kind == Reading::Kind::Scalar ? scalars : rest).push_back(&row);
    std::stable_partition(scalars.begin(), scalars.end(), [&](const WatchRow* row) {
      return journal_.losses().has(row->latest.name);
    });
    const size_t charts = add_charts(scalars, rest.size());
    rest.insert(rest.begin(), scalars.begin() + static_cast<ptrdiff_t>(charts), scalars.end());
    if (!rest.empty()) add_rows(rest);
    return report_.text();
  }

 private:
  size_t room() const { return height_ - std::min(height_, used_); }

  void add(const std::string& line) {
    report_.add(line);
    ++used_;
  }
  void add_plain(const std::string& line) { add(shortened(line, width_, false)); }
  void add_alert(const std::string& line) {
    add(report_.writer().alert(shortened(line, width_, false)));
  }

  void add_events() {
    const size_t most = std::clamp<size_t>(height_ / 5, 2, 10);
    const size_t shown = events_.size() <= most ? events_.size() : most - 1;
    for (size_t i = 0; i < shown; ++i) {
      WatchEvent event = events_[i];
      event.name = shortened(report_.name(event.name), width_ / 2, true);
      add_alert(to_string(event));
    }
    if (shown < events_.size())
      add_plain("and " + counted(static_cast<int64_t>(events_.size() - shown), "later event"));
  }

  /// Charts take the room that rows leave, or else half. Returns how many were drawn.
  size_t add_charts(const std::vector<const WatchRow*>& scalars, size_t other_rows) {
    const size_t plot_height = height_ >= 32 ? 6 : 3;
    const size_t for_rows = other_rows + scalars.size() + 1;
    const size_t share = std::max(room() / 2, room() - std::min(room(), for_rows));
    const size_t count = std::min({scalars.size(), share / (plot_height + 2), size_t{8}});
    for (size_t i = 0; i < count; ++i) add_chart(*scalars[i], plot_height);
    return count;
  }

  void add_chart(const WatchRow& row, size_t height) {
    constexpr size_t kMargin = 10;
    const size_t width = std::min<size_t>(width_ - kMargin - 2, 80);
    const LineChart chart(row.values, steps_, width, height, options_.ascii);
    const Scale& scale = chart.scale();
    const std::string title = shortened(report_.name(row.latest.name), width_ - 24, true) + ' ' +
                              level_text(row.latest.scalar().as<double>());
    add((trouble_.count(row.latest.name) > 0 ? report_.writer().alert(title) : title) +
        (scale.is_logarithmic ? report_.writer().muted(" (log scale)") : ""));
    for (size_t i = 0; i < height; ++i) {
      const bool has_label =
          scale.low <= scale.high && (i + 1 == height || (i == 0 && scale.low < scale.high));
      const char* axis = options_.ascii ? "|" : has_label ? "┤" : "│";
      add(report_.writer().muted(
              fmt::format("{:>{}} {}", has_label ? level_text(i == 0 ? scale.high : scale.low) : "",
                          kMargin, axis)) +
          chart.row(i));
    }
    std::string axis =
        report_.writer().muted(fmt::format("{:>{}} {}", "", kMargin, options_.ascii ? "+" : "└"));
    for (size_t i = 0; i < width; ++i)
      axis += chart.is_broken(i) ? report_.writer().alert("!") : options_.ascii ? "-" : "─";
    add(axis);
  }

  void add_rows(const std::vector<const WatchRow*>& rows) {
    std::vector<ShownRow> shown;
    shown.reserve(rows.size());
    for (const WatchRow* row : rows) shown.push_back({row, trouble_.count(row->latest.name) > 0});
    if (rows.size() + 1 > room()) {
      const auto rank = [&](const ShownRow& item) {
        return item.is_troubled
                   ? trouble_.at(item.row->latest.name)
                   : trouble_.size() + (item.row->latest.kind == Reading::Kind::Stored ? 1 : 0);
      };
      std::stable_sort(shown.begin(), shown.end(),
                       [&](const ShownRow& a, const ShownRow& b) { return rank(a) < rank(b); });
      shown.resize(std::max<size_t>(room(), 3) - 2);
    }
    RowsWriter(shown, steps_, width_, options_, report_).write();
    if (shown.size() < rows.size())
      add_plain("and " + counted(static_cast<int64_t>(rows.size() - shown.size()), "more row"));
  }

  const Journal& journal_;
  const Options& options_;
  Report report_;
  size_t width_;
  size_t height_;
  size_t used_ = 0;
  std::vector<WatchEvent> events_;
  /// The names that have events, ranked by their first.
  std::unordered_map<std::string, size_t> trouble_;
  Stretch steps_;
};

LOVELY_END_DETAIL
