// A few values at fixed places, which rule most pairs of tensors out without reading them.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

using Sample = std::vector<double>;

inline constexpr int64_t kSampleSize = 64;

using Places = c10::SmallVector<int64_t, kSampleSize>;

/// Two tensors with a larger relative error may have nothing to do with each other.
inline constexpr double kRelated = 0.5;

/// Masks differ harmlessly: one program writes -Inf where another writes -1e9 or -1e4.
inline constexpr double kMildestMask = -9e3;

/// Row-major places, spread by the golden ratio. lovely_record.py samples weights at the same ones.
inline Places sample_places(int64_t numel) {
  Places places(static_cast<size_t>(std::min(numel, kSampleSize)));
  for (size_t i = 0; i < places.size(); ++i) {
    const auto turn = static_cast<uint32_t>((i + 1) * 2654435769U);
    places[i] = numel <= kSampleSize ? static_cast<int64_t>(i)
                                     : static_cast<int64_t>(Wide{turn} * numel >> 32U);
  }
  return places;
}

/// Estimates the relative error. `scale` is the usual size of an expected value, and those that are
/// -Inf are masked.
inline double estimated_error(const Sample& actual, const Sample& expected, double scale) {
  const double unit = 1 / std::max(scale, 0x1p-1000);
  constexpr size_t kFirstLook = 12;
  double squares = 0;
  size_t wrong = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    // Most pairs are plainly unrelated after a few values.
    if (i == kFirstLook && squares > kFirstLook && wrong > kFirstLook / 2)
      return std::sqrt(squares / kFirstLook);
    const double a = actual[i];
    const double e = expected[i];
    const double error = (a - e) * unit;
    if (is_finite(error)) {
      squares += error * error;
      wrong += error * error > 0.1 ? 1 : 0;
    } else if (a != e && !(is_nan(a) && is_nan(e)) && !(e == -infinity() && a <= kMildestMask)) {
      squares += 1;
    }
  }
  return std::sqrt(squares / static_cast<double>(expected.size()));
}

/// Whether most values are within a fifth of theirs. Zeros agree by chance, and do not count.
inline bool agrees_mostly(const Sample& actual, const Sample& expected) {
  size_t wrong = 0;
  for (size_t i = 0; i < expected.size() && 2 * wrong < expected.size(); ++i)
    wrong += magnitude(actual[i] - expected[i]) < magnitude(expected[i]) / 5 ? 0 : 1;
  return 2 * wrong < expected.size();
}

/// Of the finite values.
inline double root_mean_square(const Sample& sample) {
  double largest = 0x1p-1000;
  for (const double x : sample) largest = is_finite(x) ? std::max(largest, magnitude(x)) : largest;
  const double unit = 1 / largest;
  double squares = 0;
  for (const double x : sample) squares += is_finite(x) ? x * unit * (x * unit) : 0;
  return largest * std::sqrt(squares / static_cast<double>(sample.size()));
}

/// A number that is close for close samples, so that they can be sorted and searched.
inline double search_key(const Sample& sample) {
  constexpr uint64_t kSigns = 0x9e3779b97f4a7c15;
  double key = 0;
  for (size_t i = 0; i < sample.size(); ++i) {
    if (is_finite(sample[i]) && sample[i] > kMildestMask)
      key += sample[i] / ((kSigns >> i & 1U) != 0 ? 128 : -128);
  }
  return key;
}

/// The best line actual = factor × expected + offset.
struct Fit {
  double factor;
  double offset;
  /// The share of the actual values' spread that the line leaves unexplained.
  double rest;
};

/// Empty if there are too few values to tell, or one side is constant.
inline std::optional<Fit> fit_line(const Sample& actual, const Sample& expected) {
  Sample xs;
  Sample ys;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!is_finite(actual[i]) || !is_finite(expected[i])) continue;
    xs.push_back(expected[i]);
    ys.push_back(actual[i]);
  }
  if (xs.size() < 6) return std::nullopt;
  const auto centre = [](Sample& values) {
    const double mean =
        std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    for (double& x : values) x -= mean;
    return mean;
  };
  const double x_mean = centre(xs);
  const double y_mean = centre(ys);
  const double factor = std::inner_product(xs.begin(), xs.end(), ys.begin(), 0.0) /
                        std::inner_product(xs.begin(), xs.end(), xs.begin(), 0.0);
  const double spread = root_mean_square(ys);
  if (!is_finite(factor) || spread == 0) return std::nullopt;
  for (size_t i = 0; i < ys.size(); ++i) ys[i] -= factor * xs[i];
  return Fit{factor, y_mean - factor * x_mean, root_mean_square(ys) / spread};
}

LOVELY_END_DETAIL
