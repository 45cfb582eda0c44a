// A number over the steps of a run, in bounded memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// A stretch of steps. It keeps both extremes and the flags, so merging hides no spike and no NaN.
struct Stretch {
  int64_t first = INT64_MAX;
  int64_t last = -1;
  double low = infinity();
  double high = -infinity();
  /// A NaN or an Inf was among the values.
  bool is_broken = false;

  bool is_empty() const { return last < 0; }
  bool has_values() const { return low <= high; }

  void merge(const Stretch& other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
    low = std::min(low, other.low);
    high = std::max(high, other.high);
    is_broken |= other.is_broken;
  }
};

/// Stretches of equal length, which doubles whenever there are too many. Steps may come in any
/// order.
class History {
 public:
  static constexpr size_t kMostStretches = 256;

  void add(int64_t step, std::optional<double> value, bool is_broken) {
    const Stretch point{step, step, value.value_or(infinity()), value.value_or(-infinity()),
                        is_broken};
    const auto is_before = [&](const Stretch& stretch) {
      return stretch.first >> shift_ < step >> shift_;
    };
    const auto place = std::partition_point(stretches_.begin(), stretches_.end(), is_before);
    if (place != stretches_.end() && place->first >> shift_ == step >> shift_)
      return place->merge(point);
    stretches_.insert(place, point);
    while (stretches_.size() >= kMostStretches) double_the_length();
  }

  /// A stretch that is only partly so late keeps its extremes.
  void forget_from(int64_t step) {
    while (!stretches_.empty() && stretches_.back().first >= step) stretches_.pop_back();
    if (!stretches_.empty()) stretches_.back().last = std::min(stretches_.back().last, step - 1);
  }

  const std::vector<Stretch>& stretches() const { return stretches_; }

 private:
  void double_the_length() {
    ++shift_;
    size_t kept = 0;
    for (size_t i = 1; i < stretches_.size(); ++i) {
      if (stretches_[i].first >> shift_ == stretches_[kept].first >> shift_) {
        stretches_[kept].merge(stretches_[i]);
      } else {
        stretches_[++kept] = stretches_[i];
      }
    }
    stretches_.resize(kept + 1);
  }

  std::vector<Stretch> stretches_;
  int shift_ = 0;
};

LOVELY_END_DETAIL
