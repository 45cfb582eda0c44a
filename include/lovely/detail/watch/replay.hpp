// Takes up the history of an earlier run from its JSON log.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/watch/journal.hpp"
#include "lovely/detail/watch/json.hpp"

LOVELY_BEGIN_DETAIL

/// A line as `reading_json` writes it, from some key on. Every quote in a name is escaped, so a key
/// is found by its text. A JSON library would be a dependency for every user of lovely::compiled.
class LogLine {
 public:
  explicit LogLine(std::string_view text) : text_(text) { numbers_.imbue(std::locale::classic()); }

  /// What follows the key; empty if it is missing.
  std::string_view after(std::string_view key, size_t from = 0) const {
    const size_t at = text_.find('"' + std::string(key) + "\":", from);
    if (at == std::string_view::npos) return {};
    return text_.substr(std::min(text_.find_first_not_of(' ', at + key.size() + 3), text_.size()));
  }

  /// Where the object under that key starts; empty if it is null.
  std::optional<size_t> object(std::string_view key) const {
    const std::string_view rest = after(key);
    return rest.substr(0, 1) == "{" ? std::optional(text_.size() - rest.size()) : std::nullopt;
  }

  std::optional<double> number(std::string_view key, size_t from = 0) {
    numbers_.clear();
    numbers_.str(std::string(after(key, from).substr(0, 32)));
    double value = 0;
    return numbers_ >> value ? std::optional(value) : std::nullopt;
  }

  int64_t count(std::string_view key, size_t from = 0) {
    return static_cast<int64_t>(std::clamp(number(key, from).value_or(0), 0.0, 0x1p60));
  }

  std::optional<bool> flag(std::string_view key) const {
    return after(key).empty() ? std::nullopt : std::optional(after(key).substr(0, 4) == "true");
  }

  std::string text(std::string_view key) const {
    const std::string_view rest = after(key);
    std::string found;
    for (size_t i = 1; i + 1 < rest.size() && rest[i] != '"'; ++i) {
      if (rest[i] != '\\' || rest[++i] != 'u') {
        found += rest[i];
        continue;
      }
      // Only control characters are written so.
      const auto code = std::strtol(std::string(rest.substr(i + 1, 4)).c_str(), nullptr, 16);
      found += code < 0x80 ? std::string(1, static_cast<char>(code)) : "\xef\xbf\xbd";
      i += 4;
    }
    return found;
  }

 private:
  std::string_view text_;
  std::istringstream numbers_;
};

inline std::optional<Measure> logged_measure(LogLine& line, std::string_view key) {
  const std::optional<size_t> at = line.object(key);
  if (!at) return std::nullopt;
  Stats stats{line.count("finite", *at), line.count("nan", *at), line.count("pos_inf", *at),
              line.count("neg_inf", *at), line.count("zeros", *at)};
  if (value_count(stats) == 0) return std::nullopt;
  if (stats.finite == 0) return Measure{stats};
  stats.min = Number(line.number("min", *at).value_or(0));
  stats.max = Number(line.number("max", *at).value_or(0));
  const auto count = static_cast<double>(stats.finite);
  const int scale = stats.moments.scale = scale_for(*stats.min, *stats.max);
  const double deviation = std::ldexp(line.number("std", *at).value_or(0), scale);
  stats.moments.sum_hi = std::ldexp(line.number("mean", *at).value_or(0), scale) * count;
  stats.moments.squared_deviations = deviation * deviation * (count - 1);
  return Measure{stats};
}

/// Empty for an event, and for a line that was cut short.
inline std::optional<Reading> logged_reading(LogLine& line) {
  const auto* type = std::find(kReadingTypes.begin(), kReadingTypes.end(), line.text("type"));
  if (type == kReadingTypes.end() || line.after("update_ratio").find('}') == std::string_view::npos)
    return std::nullopt;
  Reading reading{line.text("name"), static_cast<Reading::Kind>(type - kReadingTypes.begin())};
  reading.values = logged_measure(line, "values");
  reading.gradient = logged_measure(line, "grad");
  if (!reading.values) return std::nullopt;
  // The logs of release 0.2 lack these keys.
  reading.is_float = line.flag("is_float").value_or(true);
  reading.is_narrow = line.flag("is_narrow").value_or(false);
  reading.is_matrix = line.flag("is_matrix").value_or(false);
  reading.has_graph = line.flag("has_graph").value_or(false);
  reading.requires_gradient = line.flag("requires_grad").value_or(reading.gradient.has_value());
  if (const std::optional<size_t> at = line.object("growing_graph"))
    reading.growing_graph = {
        line.count("since", *at),
        {line.count("nodes", *at), static_cast<uint64_t>(line.count("saved_bytes", *at)),
         line.count("unread_nodes", *at)}};
  // Which units were silent is not logged, so they are taken to have been the same ones.
  reading.silent.resize(static_cast<size_t>(std::min<int64_t>(line.count("units"), 1 << 24)));
  std::fill_n(reading.silent.begin(), std::min(line.count("dead_units"), reading.units()), true);
  return reading;
}

/// Gives a blank journal the looks of a log before the step `end`. A run that began at step 0 again
/// has ended the one before it.
class LogReplay {
 public:
  LogReplay(Journal& journal, int64_t end) : journal_(journal), blank_(journal), end_(end) {}

  /// Reads to the end of the stream, and can go on from there once that has more.
  void read(std::istream& log) {
    for (std::string text; std::getline(log, text);) {
      unfinished_ += text;
      LogLine line(unfinished_);
      std::optional<Reading> reading = logged_reading(line);
      if (reading) add(std::move(*reading), {line.count("step"), line.number("time").value_or(0)});
      if (reading || !log.eof()) unfinished_.clear();
    }
    take_call();
  }

  /// -1 if the log has no look.
  int64_t highest_step() const { return highest_; }

 private:
  void add(Reading reading, std::pair<int64_t, double> now) {
    if (now != when_) take_call();
    if (now.first == 0 && when_.first > 0) journal_ = blank_;
    when_ = now;
    highest_ = std::max(highest_, now.first);
    call_.push_back(std::move(reading));
  }

  void take_call() {
    if (when_.first < end_ && !call_.empty()) journal_.add(when_.first, call_, {});
    call_.clear();
  }

  Journal& journal_;
  const Journal blank_;
  int64_t end_;
  std::string unfinished_;
  /// The readings of one `add`, with its step and its time.
  std::vector<Reading> call_;
  std::pair<int64_t, double> when_{-1, 0};
  int64_t highest_ = -1;
};

/// Returns the highest step in the log, or -1.
inline int64_t replay_log(const std::string& path, int64_t end, Journal& journal) {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(path, unknown)) return -1;
  std::ifstream log(path);
  LogReplay replay(journal, end);
  replay.read(log);
  return replay.highest_step();
}

LOVELY_END_DETAIL
