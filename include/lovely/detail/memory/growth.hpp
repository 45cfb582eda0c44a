// Tells from its values at the ends of steps whether an amount keeps growing.
//
// Note [Rises]
// A rise is a step from which on every value is above all the earlier ones. Noise and a sawtooth
// have almost none, and a leak has them at a pace of its own: each step, or each epoch. So an
// amount grows while its next rise is not overdue. A cache that has filled is steady a few steps
// later.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// One value for each step that was sampled.
using Series = std::vector<int64_t>;

/// The places of the two samples between which growth is measured.
struct Stint {
  size_t from;
  size_t to;
};

inline constexpr size_t kFewestSamples = 5;

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// A shorter series is zero after its end.
inline void add_series(Series& sum, const Series& more, int64_t sign = 1) {
  sum.resize(std::max(sum.size(), more.size()));
  for (size_t i = 0; i < more.size(); ++i) sum[i] += sign * more[i];
}

inline std::vector<size_t> rises_of(const Series& values) {
  Series floors = values;
  for (size_t i = floors.size(); i-- > 1;) floors[i - 1] = std::min(floors[i - 1], floors[i]);
  std::vector<size_t> rises;
  for (size_t i = 1, highest = 0; i < values.size(); ++i) {
    if (floors[i] > values[highest]) rises.push_back(i);
    if (values[i] > values[highest]) highest = i;
  }
  return rises;
}

/// Between the rises from `first` on, longest first.
inline std::vector<size_t> gaps_of(const std::vector<size_t>& rises, size_t first) {
  std::vector<size_t> gaps;
  for (size_t i = first + 1; i < rises.size(); ++i) gaps.push_back(rises[i] - rises[i - 1]);
  std::sort(gaps.begin(), gaps.end(), std::greater<>());
  return gaps;
}

/// Over the latest rises, if there are at least `fewest` and they go on. See Note [Rises].
inline std::optional<Stint> rising_stint(const Series& values, size_t fewest) {
  constexpr size_t kLatest = 16;
  const std::vector<size_t> rises = rises_of(values);
  if (rises.size() < std::max<size_t>(fewest, 3)) return std::nullopt;
  const size_t last_gap = rises.back() - rises[rises.size() - 2];
  // A leak that pauses for each validation shows its pace only over all its rises.
  for (const size_t first : {rises.size() - std::min(rises.size(), kLatest), size_t{0}}) {
    // The longest gap may be the pause before one late addition to a cache.
    const size_t overdue = 3 * gaps_of(rises, first)[1];
    if (values.size() - 1 - rises.back() < overdue && last_gap < overdue)
      return Stint{rises[first], rises.back()};
  }
  return std::nullopt;
}

/// It has risen again after a pause, and may be in the next one.
inline bool may_rise_again(const Series& values) {
  const std::vector<size_t> rises = rises_of(values);
  const size_t pause = rises.size() < 2 ? 0 : gaps_of(rises, 0)[0];
  return pause >= 3 && values.size() - 1 - rises.back() < pause + pause / 2;
}

/// The same for a sawtooth whose lows and highs climb from each quarter of the run to the next.
/// Those of samples at random phases can do so by chance, so then the mean must clearly rise too.
inline std::optional<Stint> climbing_stint(const Series& values, bool is_sampled = false) {
  if (values.size() < 16) return std::nullopt;
  const auto quarter = [&](size_t index) {
    return values.begin() + static_cast<ptrdiff_t>(values.size() * index / 4);
  };
  if (std::is_sorted(quarter(3), quarter(4))) return std::nullopt;
  std::array<size_t, 4> lows{};
  std::array<int64_t, 4> highs{};
  std::array<double, 4> means{};
  for (size_t i = 0; i < 4; ++i) {
    const auto [low, high] = std::minmax_element(quarter(i), quarter(i + 1));
    lows[i] = static_cast<size_t>(low - values.begin());
    highs[i] = *high;
    means[i] = std::accumulate(quarter(i), quarter(i + 1), 0.0) /
               static_cast<double>(quarter(i + 1) - quarter(i));
    if (i > 0 && (*low <= values[lows[i - 1]] || *high <= highs[i - 1])) return std::nullopt;
  }
  if (is_sampled && 3 * (means[3] - means[0]) < static_cast<double>(highs[3] - values[lows[3]]))
    return std::nullopt;
  return Stint{lows[1], lows[3]};
}

inline double slope(const Series& steps, const Series& values, const std::optional<Stint>& stint) {
  if (!stint) return 0;
  return static_cast<double>(values[stint->to] - values[stint->from]) /
         static_cast<double>(steps[stint->to] - steps[stint->from]);
}

/// The bytes a step, or 0. More and more tensors are a surer sign than larger ones, whose size may
/// only follow that of the batches.
inline double growth_of(const Series& steps, Series bytes, Series tensors) {
  if (steps.size() < kFewestSamples) return 0;
  bytes.resize(steps.size());
  tensors.resize(steps.size());
  std::optional<Stint> stint = rising_stint(tensors, 3);
  if (!stint) stint = climbing_stint(tensors, steps.back() > static_cast<int64_t>(steps.size()));
  if (!stint &&
      std::is_sorted(bytes.begin() + static_cast<ptrdiff_t>(bytes.size() / 2), bytes.end()))
    stint = rising_stint(bytes, std::min<size_t>(5, steps.size() - 1));
  return std::max(0.0, slope(steps, bytes, stint));
}

/// The same for what shrinks.
inline double shrinkage_of(const Series& steps, const Series& bytes, const Series& tensors) {
  Series fewer_bytes;
  Series fewer_tensors;
  add_series(fewer_bytes, bytes, -1);
  add_series(fewer_tensors, tensors, -1);
  return growth_of(steps, fewer_bytes, fewer_tensors);
}

LOVELY_END_DETAIL
