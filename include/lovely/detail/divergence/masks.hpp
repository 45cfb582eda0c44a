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
  /// The sum over the seen keys of how far into the batch their head lies, from 0 to 2. It shows
  /// the mask of another sequence.
  double moment = 0;

  void add(int64_t keys, const Tally& more) {
    Tally& tally = by_keys[keys];
    tally.query = tally.rows == 0 || tally.query == more.query ? more.query : kNoQuery;
    tally.rows += more.rows;
  }
  void add_pairs_of(const Sight& other) {
    viewers.resize(std::max(viewers.size(), other.viewers.size()));
    std::transform(other.viewers.begin(), other.viewers.end(), viewers.begin(), viewers.begin(),
                   std::plus<>());
    moment += other.moment;
  }

  uint64_t rows_with(int64_t keys) const {
    const auto found = by_keys.find(keys);
    return found != by_keys.end() ? found->second.rows : 0;
  }
  uint64_t pairs() const { return std::accumulate(viewers.begin(), viewers.end(), uint64_t{0}); }

  std::vector<int64_t> queries() const {
    std::vector<int64_t> queries;
    queries.reserve(by_keys.size());
    for (const auto& [keys, tally] : by_keys) queries.push_back(tally.query);
    return queries;
  }

  /// The first count but 0 that more rows have here than there, or null.
  const std::pair<const int64_t, Tally>* surplus_over(const Sight& other) const {
    const auto found = std::find_if(by_keys.begin(), by_keys.end(), [&](const auto& each) {
      return each.first > 0 && each.second.rows > other.rows_with(each.first);
    });
    return found != by_keys.end() ? &*found : nullptr;
  }
};

/// Whether the two begin alike, and the rest of the longer one is zeros.
template <class Iterator>
bool are_alike_but_for_zeros(Iterator a, Iterator a_end, Iterator b, Iterator b_end) {
  const auto [a_rest, b_rest] = std::mismatch(a, a_end, b, b_end);
  const auto is_seen = [](uint64_t rows) { return rows > 0; };
  return std::none_of(a_rest, a_end, is_seen) && std::none_of(b_rest, b_end, is_seen);
}

/// A cache may have spare places after its keys, or have dropped the keys before its window.
inline MaskFinding compare_viewers(std::vector<uint64_t> a, std::vector<uint64_t> b) {
  if (are_alike_but_for_zeros(a.begin(), a.end(), b.begin(), b.end()) ||
      are_alike_but_for_zeros(a.rbegin(), a.rend(), b.rbegin(), b.rend()))
    return {};
  const bool has_as_many_places = a.size() == b.size();
  for (std::vector<uint64_t>* rows : {&a, &b}) {
    rows->erase(std::remove(rows->begin(), rows->end(), 0), rows->end());
    std::sort(rows->begin(), rows->end());
  }
  // Where a side cuts windows out of its keys, a place does not stand for one key.
  if (a != b && (has_as_many_places || a.size() == b.size()))
    return {"the port's attention lets a query see other keys than recorded"};
  return {"", "the port sees as many keys, but in other places"};
}

/// Chunks number their queries anew, so only the same queries in another order show an exchange.
inline bool are_exchanged(std::vector<int64_t> a, std::vector<int64_t> b) {
  if (a == b) return false;
  std::sort(a.begin(), a.end());
  std::sort(b.begin(), b.end());
  return a == b;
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
  MaskFinding finding = compare_viewers(recorded.viewers, port.viewers);
  if (finding.fault.empty() &&
      magnitude(recorded.moment - port.moment) > 1e-4 + 1e-10 * port.moment)
    finding.doubt = "the two sides have their masks in other sequences or heads";
  if (finding.fault.empty() && are_exchanged(recorded.queries(), port.queries()))
    finding.doubt = "the two sides have their masks at other queries";
  return finding;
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

  /// A row with a NaN counts as blind. `head` is its share of Sight::moment for each key.
  void add_row(c10::ArrayRef<float> scores, int64_t query, double head) {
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
    for (size_t depth = 0; depth < kDepths.size(); ++depth) {
      bands_[depth].add(keys += counts[depth], {1, query});
      bands_[depth].moment += head * static_cast<double>(counts[depth]);
    }
  }

  void operator+=(const KeyCounts& other) {
    largest_top_ = std::max(largest_top_, other.largest_top_);
    for (size_t depth = 0; depth < kDepths.size(); ++depth) {
      for (const auto& [keys, tally] : other.bands_[depth].by_keys) bands_[depth].add(keys, tally);
      bands_[depth].add_pairs_of(other.bands_[depth]);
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
    for (size_t above = 0; above < depth; ++above) sight.add_pairs_of(bands_[above]);
    return sight;
  }

  static std::string text_of(const Sight& band) {
    std::string text;
    for (const auto& [keys, tally] : band.by_keys)
      text += fmt::format("{} {} {} ", keys, tally.rows, tally.query);
    text += fmt::format("| {}", band.moment);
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
    words.ignore() >> band.moment;
    size_t places = 0;
    for (uint64_t rows = 0; words >> places >> rows && places <= kMostKeys - band.viewers.size();)
      band.viewers.insert(band.viewers.end(), places, rows);
    return band;
  }

  /// The viewers and the moment of each are only those below the depth before it.
  std::array<Sight, kDepths.size()> bands_;
  /// The largest magnitude of a row's highest score. Rounding grows with it.
  double largest_top_ = 0;
};

LOVELY_END_DETAIL
