// How many keys each query of an attention sees.
//
// Note [Masks are counted]
// A mask that is wrong for one token can change a layer by less than 16-bit noise does, so no limit
// on values finds it. Counts are exact in any dtype, and stay the same however a port arranges its
// heads, chunks and cache.
//
// Programs fill a mask with anything from -100 to -Inf, and real scores can lie as low. So the keys
// are counted down to several depths below the highest score of their row. Two attentions are
// compared at the first gap, where neither has a score between one depth and the next. It must be
// too wide for noise to carry a score across, and what lies below it has no weight even in float32.
#pragma once

#include <c10/util/ArrayRef.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <locale>
#include <map>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// lovely_record.py has the same.
inline constexpr std::array<double, 12> kDepths{20,  40,  60,  80,  200, 400,
                                                800, 4e3, 8e3, 3e4, 6e4, 1e8};

/// Both are "" if the masks agree.
struct MaskFinding {
  std::string fault;
  /// Why they cannot be compared.
  std::string doubt = {};
};

/// The counts of an attention down to one depth. A row is one query in one head. A blind row has
/// all its keys masked, as for padding, and has the count 0.
struct Sight {
  static constexpr int64_t kNoQuery = -1;

  struct Tally {
    uint64_t rows = 0;
    /// That of the rows, if they have the same.
    int64_t query = kNoQuery;
  };

  /// The rows that see each number of keys.
  std::map<int64_t, Tally> by_keys;
  /// The rows that see the key in each place. It shows the right count of the wrong keys.
  std::vector<uint64_t> viewers;

  void add(int64_t keys, const Tally& more) {
    Tally& tally = by_keys[keys];
    tally.query = tally.rows == 0 || tally.query == more.query ? more.query : kNoQuery;
    tally.rows += more.rows;
  }
  void add(const std::vector<uint64_t>& more) {
    viewers.resize(std::max(viewers.size(), more.size()));
    std::transform(more.begin(), more.end(), viewers.begin(), viewers.begin(), std::plus<>());
  }

  uint64_t rows_with(int64_t keys) const {
    const auto found = by_keys.find(keys);
    return found != by_keys.end() ? found->second.rows : 0;
  }
  uint64_t pairs() const { return std::accumulate(viewers.begin(), viewers.end(), uint64_t{0}); }

  /// The first count but 0 that more rows have here than there, or null.
  const std::pair<const int64_t, Tally>* surplus_over(const Sight& other) const {
    const auto found = std::find_if(by_keys.begin(), by_keys.end(), [&](const auto& each) {
      return each.first > 0 && each.second.rows > other.rows_with(each.first);
    });
    return found != by_keys.end() ? &*found : nullptr;
  }

  /// The keys may lie in any order, and among others that no row sees. But where a side cuts
  /// windows out of them, it has fewer places, and a place does not stand for one key.
  bool has_viewers_of(const Sight& other) const {
    const auto seen = [](std::vector<uint64_t> rows) {
      rows.erase(std::remove(rows.begin(), rows.end(), 0), rows.end());
      std::sort(rows.begin(), rows.end());
      return rows;
    };
    const std::vector<uint64_t> ours = seen(viewers);
    const std::vector<uint64_t> theirs = seen(other.viewers);
    return ours == theirs ||
           (viewers.size() != other.viewers.size() && ours.size() != theirs.size());
  }
};

/// Programs differ in what they let a padded query see. `blind` has more blind rows than `other`.
inline MaskFinding compare_padded(Sight blind, const Sight& other) {
  if (blind.surplus_over(other) != nullptr)
    return {"the port's attention lets a query see more or fewer keys than recorded"};
  const uint64_t rows = blind.rows_with(0) - other.rows_with(0);
  blind.add(std::vector<uint64_t>(blind.viewers.size(), rows));
  if (blind.has_viewers_of(other)) return {};
  return {"", "one side masks all keys of some queries, and the other only some of them"};
}

/// Of equally many rows.
inline MaskFinding compare_sights(const Sight& recorded, const Sight& port) {
  if (recorded.rows_with(0) > port.rows_with(0)) return compare_padded(recorded, port);
  if (recorded.rows_with(0) < port.rows_with(0)) return compare_padded(port, recorded);
  const auto* lost = recorded.surplus_over(port);
  if (lost == nullptr)
    return {recorded.has_viewers_of(port)
                ? ""
                : "the port's attention lets a query see other keys than recorded"};
  const auto* gained = port.surplus_over(recorded);
  const int64_t query = lost->second.query;
  return {fmt::format("the port's attention lets {} see {} keys than the recorded {}",
                      query == Sight::kNoQuery ? "a query" : fmt::format("query {}", query),
                      gained != nullptr && gained->first > lost->first ? "more" : "fewer",
                      lost->first)};
}

/// A Sight for each depth. Without rows, it stands for an attention that could not be read.
class KeyCounts {
 public:
  KeyCounts() = default;

  /// Reads a `text()`.
  explicit KeyCounts(const std::string& text) {
    std::istringstream parts(text);
    parts.imbue(std::locale::classic());
    parts >> largest_top_;
    parts.ignore();
    for (size_t depth = 0; depth < kDepths.size(); ++depth) {
      std::string part;
      std::getline(parts, part, ';');
      if (!part.empty())
        bands_[depth] = band_from(part);
      else if (depth > 0)
        bands_[depth].by_keys = bands_[depth - 1].by_keys;
    }
  }

  /// docs/porting.md describes it, and lovely_record.py writes the same.
  std::string text() const {
    std::string text = fmt::format("{:.0f};", largest_top_);
    for (size_t depth = 0; depth < kDepths.size(); ++depth)
      text += (depth == 0 || bands_[depth].pairs() > 0 ? text_of(bands_[depth]) : "") + ';';
    return text;
  }

  uint64_t rows() const {
    uint64_t rows = 0;
    for (const auto& [keys, tally] : bands_[0].by_keys) rows += tally.rows;
    return rows;
  }

  /// A row with a NaN counts as blind.
  void add_row(c10::ArrayRef<float> scores, int64_t query) {
    const double top = *std::max_element(scores.begin(), scores.end());
    const bool is_blind =
        std::any_of(scores.begin(), scores.end(), [](double x) { return is_nan(x); }) ||
        top <= -kDepths.back();
    if (!is_blind) largest_top_ = std::max(largest_top_, std::min(magnitude(top), kDepths.back()));
    for (Sight& band : bands_) band.viewers.resize(std::max(band.viewers.size(), scores.size()));
    std::array<int64_t, kDepths.size()> counts{};
    for (size_t key = 0; key < scores.size() && !is_blind; ++key) {
      if (!(top - scores[key] <= kDepths.back())) continue;
      size_t depth = 0;
      while (top - scores[key] > kDepths[depth]) ++depth;
      ++counts[depth];
      ++bands_[depth].viewers[key];
    }
    int64_t keys = 0;
    for (size_t depth = 0; depth < kDepths.size(); ++depth)
      bands_[depth].add(keys += counts[depth], {1, query});
  }

  void operator+=(const KeyCounts& other) {
    largest_top_ = std::max(largest_top_, other.largest_top_);
    for (size_t depth = 0; depth < kDepths.size(); ++depth) {
      for (const auto& [keys, tally] : other.bands_[depth].by_keys) bands_[depth].add(keys, tally);
      bands_[depth].add(other.bands_[depth].viewers);
    }
  }

  /// These are the recorded counts.
  MaskFinding compare(const KeyCounts& port) const {
    if (rows() == 0) return {"", "the original's attention shows no scores"};
    if (port.rows() == 0) return {"", "the port's attention shows no scores"};
    if (rows() != port.rows())
      return {"", fmt::format("the port's attention has {} queries in all its heads, and the "
                              "original's {}",
                              port.rows(), rows())};
    const auto both = [&](size_t depth) {
      return static_cast<double>(bands_[depth].pairs() + port.bands_[depth].pairs());
    };
    const auto density = [&](size_t depth) {
      return both(depth) / (kDepths[depth] - kDepths[depth - 1]);
    };
    const double noise = std::max(largest_top_, port.largest_top_) / 8;
    for (size_t depth = 0; depth + 1 < kDepths.size(); ++depth) {
      if (both(depth + 1) == 0 && kDepths[depth + 1] - kDepths[depth] > noise)
        return compare_sights(down_to(depth), port.down_to(depth));
      // Real scores thin out with the depth. Where they grow denser, a fill lies among them.
      if (kDepths[depth + 1] > kMildestFill && both(depth + 1) >= 2 * static_cast<double>(rows()) &&
          density(depth + 1) > density(depth))
        break;
    }
    return {"", "no gap sets the masked scores apart from the real ones"};
  }

 private:
  static constexpr double kMildestFill = 100;

  Sight down_to(size_t depth) const {
    Sight sight = bands_[depth];
    for (size_t above = 0; above < depth; ++above) sight.add(bands_[above].viewers);
    return sight;
  }

  static std::string text_of(const Sight& band) {
    std::string text;
    for (const auto& [keys, tally] : band.by_keys)
      text += fmt::format("{} {} {} ", keys, tally.rows, tally.query);
    text += '|';
    for (auto run = band.viewers.begin(); run != band.viewers.end();) {
      const auto end =
          std::find_if(run, band.viewers.end(), [&](uint64_t rows) { return rows != *run; });
      text += fmt::format(" {} {}", end - run, *run);
      run = end;
    }
    return text;
  }

  static Sight band_from(const std::string& text) {
    constexpr size_t kMostKeys = size_t{1} << 22U;
    std::istringstream words(text);
    words.imbue(std::locale::classic());
    Sight band;
    int64_t keys = 0;
    for (Sight::Tally tally; words >> keys >> tally.rows >> tally.query;) band.add(keys, tally);
    words.clear();
    words.ignore();
    size_t places = 0;
    for (uint64_t rows = 0; words >> places >> rows && places <= kMostKeys - band.viewers.size();)
      band.viewers.insert(band.viewers.end(), places, rows);
    return band;
  }

  /// The viewers of each are only those below the depth before it.
  std::array<Sight, kDepths.size()> bands_;
  /// The largest magnitude of a row's highest score. Rounding grows with it.
  double largest_top_ = 0;
};

LOVELY_END_DETAIL
