// Notices values that `rgb` could not show, and says what would help. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/options.hpp"
#include "lovely/types/image.hpp"

LOVELY_BEGIN_DETAIL

class ClampTally {
 public:
  /// `shade` is what `value` is drawn as; only 0 to 1 can be shown.
  void add(double value, double shade) {
    // Rounding in a normalisation overshoots by less than this, and changes no pixel.
    constexpr double kHalfALevel = 0.5 / 255;
    ++count_;
    if (shade < -kHalfALevel || shade > 1 + kHalfALevel) ++clamped_;
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  /// "" if nothing was clamped.
  std::string note(const RgbOptions& options, size_t colors) const {
    if (clamped_ == 0) return "";
    const NumberWriter number{Options{}};
    return share_text(clamped_, count_) + " of the values, which span " + number(low_) + " to " +
           number(high_) + ", are clamped; try the preset " + helpful_preset(options, colors);
  }

 private:
  const char* helpful_preset(const RgbOptions& options, size_t colors) const {
    if (options.preset != RgbOptions::Preset::None || low_ >= 0) return "MinMax";
    if (low_ >= -1 && high_ <= 1) return "Symmetric";
    return colors == 3 && low_ > -2.12 && high_ < 2.65 ? "Imagenet" : "MinMax";
  }

  int64_t count_ = 0;
  int64_t clamped_ = 0;
  double low_ = infinity();
  double high_ = -infinity();
};

LOVELY_END_DETAIL
