// How many keys each query of an attention sees.
//
// Note [Masks are counted]
// A mask that is wrong for one token can change a layer by less than 16-bit noise does, so no limit
// on values finds it. Counts are exact in any dtype, and stay the same if a port groups its heads
// or takes a prompt in chunks.
//
// Programs fill a mask with anything from -100 to -Inf, and real scores can lie as low. So the keys
// are counted down to several depths below the highest score of their row. Two attentions are
// compared at the first gap, where neither has a score between one depth and the next. It must be
// too wide for noise to carry a score across, and what lies below it has no weight even in float32.
// It must also lie above each fill, which is read where the program puts it into the scores.
#pragma once

#include <c10/util/ArrayRef.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <locale>
#include <map>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/fingerprints.hpp"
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
  /// For each query. They show the mask of another query or sequence. See Note [Fingerprints].
  std::vector<uint64_t> prints;

  void add(int64_t keys, const Tally& more) {
    Tally& tally = by_keys[keys];
    tally.query = tally.rows == 0 || tally.query == more.query ? more.query : kNoQuery;
    tally.rows += more.rows;
  }
  /// The other's queries are those from `first` on.
  void add_pairs_of(const Sight& other, size_t first) {
    const auto add = [](std::vector<uint64_t>& to, const std::vector<uint64_t>& from, size_t at) {
      to.resize(std::max(to.size(), at + from.size()));
      for (size_t i = 0; i < from.size(); ++i) to[at + i] += from[i];
    };
    add(viewers, other.viewers, 0);
    add(prints, other.prints, first);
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
};

/// A cache may have spare places after its keys, or have dropped the keys before its window.
inline bool have_same_keys(const Sight& a, const Sight& b) {
  if (a.viewers.size() < b.viewers.size()) return have_same_keys(b, a);
  return have_same_prints(a.prints, b.prints, 0) ||
         have_same_prints(a.prints, b.prints, a.viewers.size() - b.viewers.size());
}

/// Whether no other order of the places explains the difference.
inline bool have_other_viewers(std::vector<uint64_t> a, std::vector<uint64_t> b) {
  const bool has_as_many_places = a.size() == b.size();
  for (std::vector<uint64_t>* rows : {&a, &b}) {
    rows->erase(std::remove(rows->begin(), rows->end(), 0), rows->end());
    std::sort(rows->begin(), rows->end());
  }
  // Where a side cuts windows out of its keys, a place does not stand for one key.
  return a != b && (has_as_many_places || a.size() == b.size());
}

/// Of equally many rows.
inline MaskFinding compare_sights(const Sight& recorded, const Sight& port) {
  const auto* lost = recorded.surplus_over(port);
  const auto* gained = port.surplus_over(recorded);
  if (lost != nullptr && gained != nullptr) {
    const int64_t query = lost->second.query;
    return {fmt::format("the port's attention lets {} see {} keys than the recorded {}",
                        query == Sight::kNoQuery ? "a query" : fmt::format("query {}", query),
                        gained->first > lost->first ? "more" : "fewer", lost->first)};
  }
  if (lost != nullptr || gained != nullptr)
    return {"", "only one side masks all the keys of some queries"};
  if (have_same_keys(recorded, port)) return {};
  if (have_other_viewers(recorded.viewers, port.viewers))
    return {"the port's attention lets a query see other keys than recorded"};
  return {"", "the port sees as many keys, but in other places, queries or sequences"};
}

/// A Sight for each depth. Without rows, it stands for an attention that could not be read.
class KeyCounts {
 public:
  KeyCounts() = default;

  /// `fill` is the least by which a mask may have lowered a score.
  KeyCounts(int64_t queries, double fill) : mildest_fill_(std::min(fill, kDepths.back())) {
    for (Sight& band : bands_) band.prints.resize(static_cast<size_t>(queries));
  }

  /// Reads a `text()`.
  explicit KeyCounts(const std::string& text) {
    std::istringstream parts(text);
    parts.imbue(std::locale::classic());
    parts >> largest_top_ >> mildest_fill_;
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
    if (rows() == 0) return "";
    std::string text = fmt::format("{:.0f} {:.0f};", largest_top_, mildest_fill_);
    for (size_t depth = 0; depth < kDepths.size(); ++depth)
      text += (depth == 0 || bands_[depth].pairs() > 0 ? text_of(bands_[depth]) : "") + ';';
    return text;
  }

  uint64_t rows() const {
    uint64_t rows = 0;
    for (const auto& [keys, tally] : bands_[0].by_keys) rows += tally.rows;
    return rows;
  }

  /// A row with a NaN counts as blind. `head` is from factor_of_head.
  void add_row(c10::ArrayRef<float> scores, int64_t query, uint64_t head) {
    const double top = *std::max_element(scores.begin(), scores.end());
    const bool is_blind =
        std::any_of(scores.begin(), scores.end(), [](double x) { return is_nan(x); }) ||
        top <= -kDepths.back();
    if (!is_blind) largest_top_ = std::max(largest_top_, std::min(magnitude(top), kDepths.back()));
    for (Sight& band : bands_) band.viewers.resize(std::max(band.viewers.size(), scores.size()));
    std::array<int64_t, kDepths.size()> counts{};
    std::array<uint64_t, kDepths.size()> prints{};
    uint64_t term = head;
    for (size_t key = 0; key < scores.size() && !is_blind;
         ++key, term = term * kPrintBase % kPrintPrime) {
      if (!(top - scores[key] <= kDepths.back())) continue;
      size_t depth = 0;
      while (top - scores[key] > kDepths[depth]) ++depth;
      ++counts[depth];
      prints[depth] += term;
      ++bands_[depth].viewers[key];
    }
    int64_t keys = 0;
    for (size_t depth = 0; depth < kDepths.size(); ++depth) {
      Sight& band = bands_[depth];
      band.add(keys += counts[depth], {1, band.prints.size() > 1 ? query : Sight::kNoQuery});
      uint64_t& print = band.prints[static_cast<size_t>(query)];
      print = (print + prints[depth]) % kPrintPrime;
    }
  }

  /// The other's queries come after these.
  void operator+=(const KeyCounts& other) {
    largest_top_ = std::max(largest_top_, other.largest_top_);
    mildest_fill_ = std::min(mildest_fill_, other.mildest_fill_);
    const size_t first = bands_[0].prints.size();
    for (size_t depth = 0; depth < kDepths.size(); ++depth) {
      for (const auto& [keys, tally] : other.bands_[depth].by_keys) bands_[depth].add(keys, tally);
      bands_[depth].add_pairs_of(other.bands_[depth], first);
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
    const double noise = std::max(largest_top_, port.largest_top_) / 8;
    const double fill = std::min(mildest_fill_, port.mildest_fill_);
    for (size_t depth = 0; depth + 1 < kDepths.size() && kDepths[depth] < fill; ++depth) {
      if (bands_[depth + 1].pairs() + port.bands_[depth + 1].pairs() == 0 &&
          kDepths[depth + 1] - kDepths[depth] > noise)
        return compare_sights(down_to(depth), port.down_to(depth));
    }
    return {"", "no gap sets the masked scores apart from the real ones"};
  }

 private:
  Sight down_to(size_t depth) const {
    Sight sight = bands_[depth];
    for (size_t above = 0; above < depth; ++above) sight.add_pairs_of(bands_[above], 0);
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
    text += " |";
    for (const uint64_t print : band.prints) text += fmt::format(" {}", print);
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
    words.clear();
    words.ignore();
    for (uint64_t print = 0; words >> print;) band.prints.push_back(print);
    return band;
  }

  /// The viewers and the prints of each are only those below the depth before it.
  std::array<Sight, kDepths.size()> bands_;
  /// The largest magnitude of a row's highest score. Rounding grows with it.
  double largest_top_ = 0;
  double mildest_fill_ = kDepths.back();
};

LOVELY_END_DETAIL
