// How many keys each query of an attention sees.
//
// Note [Masks are counted]
// A mask that is wrong for one token can change a layer by less than 16-bit noise does, so no limit
// on values finds it. Counts are exact in any dtype, and stay the same however a port arranges its
// heads, chunks and cache. A softmax shows its mask only through its scores, and a score that is
// merely low may be masked or not, so each query has a least and a most count.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <locale>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// For each key, the least and the most rows that see it. It shows a mask that has the right count
/// of the wrong keys.
class Viewers {
 public:
  Viewers() = default;

  explicit Viewers(const std::string& text) {
    constexpr size_t kMostKeys = size_t{1} << 24U;
    std::istringstream words(text);
    words.imbue(std::locale::classic());
    size_t keys = 0;
    for (Bounds rows;
         words >> keys >> rows.first >> rows.second && keys <= kMostKeys - of_key_.size();)
      of_key_.insert(of_key_.end(), keys, rows);
  }

  /// Each run of keys that have the same: its length, the least and the most.
  std::string text() const {
    std::string text;
    for (auto run = of_key_.begin(); run != of_key_.end();) {
      const auto end = std::find_if(run, of_key_.end(), [&](Bounds rows) { return rows != *run; });
      text += fmt::format(" {} {} {}", end - run, run->first, run->second);
      run = end;
    }
    return text;
  }

  void resize(size_t keys) { of_key_.resize(keys); }
  void add(size_t key, uint64_t least, uint64_t most) {
    of_key_[key].first += least;
    of_key_[key].second += most;
  }
  void operator+=(const Viewers& other) {
    resize(std::max(of_key_.size(), other.of_key_.size()));
    for (size_t key = 0; key < other.of_key_.size(); ++key)
      add(key, other.of_key_[key].first, other.of_key_[key].second);
  }

  /// The keys may lie in any order, and among others that no row sees. But where a side cuts
  /// windows out of them, it has fewer places, and a place does not stand for one key.
  bool agree_with(const Viewers& port) const {
    if (of_key_.size() != port.of_key_.size() && seen_keys() != port.seen_keys()) return true;
    const size_t keys = std::max(of_key_.size(), port.of_key_.size());
    const auto is_within = [&](const Viewers& low, const Viewers& high) {
      const std::vector<uint64_t> least = low.sorted(&Bounds::first, keys);
      const std::vector<uint64_t> most = high.sorted(&Bounds::second, keys);
      return std::equal(least.begin(), least.end(), most.begin(), std::less_equal<>());
    };
    return is_within(*this, port) && is_within(port, *this);
  }

 private:
  using Bounds = std::pair<uint64_t, uint64_t>;

  ptrdiff_t seen_keys() const {
    return std::count_if(of_key_.begin(), of_key_.end(),
                         [](Bounds rows) { return rows.second > 0; });
  }

  std::vector<uint64_t> sorted(uint64_t Bounds::*bound, size_t keys) const {
    std::vector<uint64_t> rows(keys);
    for (size_t key = 0; key < of_key_.size(); ++key) rows[key] = of_key_[key].*bound;
    std::sort(rows.begin(), rows.end());
    return rows;
  }

  std::vector<Bounds> of_key_;
};

/// A row is one query in one head. A blind one has all its keys masked, as for padding. Programs
/// differ in what they let such a row see, and it has the count 0.
class KeyCounts {
 public:
  static constexpr int64_t kNoQuery = -1;

  KeyCounts() = default;

  /// Reads a `text()` from each line.
  explicit KeyCounts(const std::string& lines) {
    std::istringstream all(lines);
    for (std::string line; std::getline(all, line);) {
      const size_t bar = line.find('|');
      std::istringstream words(line.substr(0, bar));
      words.imbue(std::locale::classic());
      int64_t keys = 0;
      for (Tally tally; words >> keys >> tally.at_least >> tally.at_most >> tally.query;)
        add(keys, tally);
      if (bar != std::string::npos) viewers += Viewers(line.substr(bar + 1));
    }
  }

  /// Each count of keys with its Tally, and the viewers. lovely_record.py writes the same.
  std::string text() const {
    std::string text;
    for (const auto& [keys, tally] : by_keys_)
      text += fmt::format("{} {} {} {} ", keys, tally.at_least, tally.at_most, tally.query);
    return text + '|' + viewers.text();
  }

  uint64_t rows() const { return rows_; }

  /// Whether the usual row has a key that may or may not be masked, as where the fill is only -100.
  bool is_vague() const {
    double open_keys = 0;
    for (const auto& [keys, tally] : by_keys_)
      open_keys += static_cast<double>(keys) *
                   (static_cast<double>(tally.at_most) - static_cast<double>(tally.at_least));
    return open_keys >= static_cast<double>(rows_);
  }

  void add_rows(int64_t least, int64_t most, uint64_t rows, int64_t query) {
    add(least, {rows, 0, kNoQuery});
    add(most, {0, rows, query});
  }

  void operator+=(const KeyCounts& other) {
    for (const auto& [keys, tally] : other.by_keys_) add(keys, tally);
    viewers += other.viewers;
  }

  /// How a port's counts of as many rows differ from these recorded ones; "" if they need not.
  std::string fault_of(const KeyCounts& port) const {
    if (blind_rows() == port.blind_rows()) {
      const std::string fault = fault_in_order(port);
      return !fault.empty() || viewers.agree_with(port.viewers)
                 ? fault
                 : "the port's attention lets a query see other keys than recorded";
    }
    const bool fits = blind_rows() > port.blind_rows() ? fits_in(port) : port.fits_in(*this);
    return fits ? "" : "the port's attention lets a query see more or fewer keys than recorded";
  }

  Viewers viewers;

 private:
  /// The rows for which one count of keys is the least, and those for which it is the most.
  struct Tally {
    uint64_t at_least = 0;
    uint64_t at_most = 0;
    /// That of the latter, if they have the same.
    int64_t query = kNoQuery;

    void add_rows(const Tally& other) {
      at_least += other.at_least;
      at_most += other.at_most;
    }
  };

  uint64_t blind_rows() const {
    const auto found = by_keys_.find(0);
    return found != by_keys_.end() ? found->second.at_most : 0;
  }

  /// Both tallies of each count but 0.
  std::map<int64_t, std::pair<Tally, Tally>> beside(const KeyCounts& other) const {
    std::map<int64_t, std::pair<Tally, Tally>> both;
    for (const auto& [keys, tally] : by_keys_) both[keys].first = tally;
    for (const auto& [keys, tally] : other.by_keys_) both[keys].second = tally;
    both.erase(0);
    return both;
  }

  /// In sorted order, no row's least count may exceed the most of its counterpart.
  std::string fault_in_order(const KeyCounts& port) const {
    Tally recorded;
    Tally ours;
    std::string fault;
    for (const auto& [keys, tallies] : beside(port)) {
      if (ours.at_most > recorded.at_least && tallies.first.at_least > 0)
        fault = fault_text("fewer", keys, tallies.first.query);
      recorded.add_rows(tallies.first);
      ours.add_rows(tallies.second);
      if (recorded.at_most > ours.at_least) return fault_text("more", keys, tallies.first.query);
    }
    return fault;
  }

  /// A blind row may stand for any of the other's. So this asks only that no range of counts surely
  /// has more rows here than it can have there.
  bool fits_in(const KeyCounts& other) const {
    Tally ours;
    Tally theirs;
    // The most that a range gains by where it begins.
    uint64_t head_start = 0;
    for (const auto& [keys, tallies] : beside(other)) {
      if (theirs.at_most > ours.at_least)
        head_start = std::max(head_start, theirs.at_most - ours.at_least);
      ours.add_rows(tallies.first);
      theirs.add_rows(tallies.second);
      if (ours.at_most + head_start > theirs.at_least) return false;
    }
    return true;
  }

  static std::string fault_text(const char* more, int64_t keys, int64_t query) {
    return fmt::format("the port's attention lets {} see {} keys than the recorded {}",
                       query == kNoQuery ? "a query" : fmt::format("query {}", query), more, keys);
  }

  void add(int64_t keys, const Tally& more) {
    Tally& tally = by_keys_[keys];
    if (more.at_most > 0)
      tally.query = tally.at_most == 0 || tally.query == more.query ? more.query : kNoQuery;
    tally.add_rows(more);
    rows_ += more.at_most;
  }

  std::map<int64_t, Tally> by_keys_;
  uint64_t rows_ = 0;
};

LOVELY_END_DETAIL
