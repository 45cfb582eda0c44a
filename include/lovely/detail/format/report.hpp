// What the reports that quote summaries have in common.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/format/ansi.hpp"
#include "lovely/format/theme.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/skipped.hpp"

LOVELY_BEGIN_DETAIL

/// A LineWriter in the theme that the options ask for, and text that grows by lines.
class Report {
 public:
  explicit Report(const Options& options)
      : options_(options), theme_(theme_of(options)), writer_(options, theme_) {}

  const LineWriter& writer() const { return writer_; }
  std::string line(const Summary& summary) const { return writer_.line(summary, true); }
  std::string name(const std::string& text) const { return printable(text, options_.ascii); }

  /// The path of a tensor inside a value, which is empty if it is the value itself.
  std::string path(const std::string& text) const {
    return text.empty() ? "(the value)" : name(text);
  }
  std::string skipped(const Skipped& item) const {
    return path(item.name) + " (" + name(item.reason) + ')';
  }

  void add(const std::string& line) { text_.append(text_.empty() ? "" : "\n").append(line); }
  const std::string& text() const { return text_; }

 private:
  static Theme theme_of(const Options& options) {
    if (!options.color.value_or(false)) return Theme::blank();
    const auto* ansi = options.formatter.target<AnsiFormatter>();
    return ansi != nullptr ? ansi->theme : Theme();
  }

  DefaultFloatEnvironment environment_;
  const Options& options_;
  Theme theme_;
  LineWriter writer_;
  std::string text_;
};

inline Options with_counts(Options options, bool show_counts = true) {
  options.show_counts = show_counts;
  return options;
}

/// Up to ten items, and how many more there are.
template <class Item, class ToText>
std::string first_few(const std::vector<Item>& items, ToText to_text) {
  const size_t shown = std::min<size_t>(items.size(), 10);
  std::string text;
  for (size_t i = 0; i < shown; ++i) text += (i == 0 ? "" : ", ") + to_text(items[i]);
  return shown == items.size() ? text
                               : text + ", and " + std::to_string(items.size() - shown) + " more";
}

/// A count with its noun, as in "1 row" and "2 rows".
inline std::string counted(int64_t count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

LOVELY_END_DETAIL
