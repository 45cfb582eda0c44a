// The colours of values. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <cmath>

#include "lovely/detail/config.hpp"
#include "lovely/detail/image/canvas.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

// Blue against orange stays distinct in every common kind of colour blindness.
inline constexpr Color kLow{30, 90, 180};
inline constexpr Color kMiddle{245, 245, 245};
inline constexpr Color kHigh{200, 90, 0};
inline constexpr Color kBelow{0, 20, 80};
inline constexpr Color kAbove{80, 25, 0};

inline Mark mark_of(double x) {
  if (is_finite(x)) return Mark::None;
  return is_nan(x) ? Mark::Nan : has_sign(x) ? Mark::NegInf : Mark::PosInf;
}

/// Maps 0 to 1 onto 0 to 255, and clamps what lies outside.
inline uint8_t byte_of(double share) {
  return static_cast<uint8_t>(static_cast<int>(std::clamp(share, 0.0, 1.0) * 510 + 1) / 2);
}

/// Where x lies from `low` to `high`, even if their difference is not finite.
inline double share_of(double x, double low, double high) {
  if (low == high) return 0.5;
  return is_finite(high - low) ? (x - low) / (high - low)
                               : (x / 2 - low / 2) / (high / 2 - low / 2);
}

inline Pixel diverging_pixel(double x, double low, double high) {
  if (!is_finite(x)) return marked_pixel(mark_of(x));
  if (x < low) return {kBelow, 255, 0};
  if (x > high) return {kAbove, 255, 255};
  const double share = share_of(x, low, high);
  const Color& end = share < 0.5 ? kLow : kHigh;
  Pixel pixel{{}, 255, byte_of(share)};
  for (size_t c = 0; c < 3; ++c)
    pixel.color[c] = byte_of((kMiddle[c] + magnitude(2 * share - 1) * (end[c] - kMiddle[c])) / 255);
  return pixel;
}

LOVELY_END_DETAIL
