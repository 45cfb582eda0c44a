// What the rules remember of a series: its start, its recent past, and how long a state has lasted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Of a size, from the first time that it is not zero.
class Trend {
 public:
  void add(double size) {
    if (count_ == 0 && size == 0) return;
    if (++count_ <= kEarly) early_ = std::max(early_, size);
    recent_.push_back(size);
    if (recent_.size() > std::min<size_t>(kRecent, static_cast<size_t>(count_ / 2))) {
      settled_ = std::max(settled_, recent_.front());
      recent_.erase(recent_.begin());
    }
  }

  bool has_begun() const { return count_ > 0; }
  bool is_young() const { return count_ < kEarly; }
  /// The largest of the first looks.
  double early() const { return early_; }
  /// The largest but for the recent looks, so that a rise over several steps does not lift it.
  double settled() const { return settled_; }
  double recent_low() const {
    return recent_.empty() ? settled_ : *std::min_element(recent_.begin(), recent_.end());
  }

 private:
  static constexpr int64_t kEarly = 10;
  static constexpr size_t kRecent = 20;

  int64_t count_ = 0;
  double early_ = 0;
  double settled_ = 0;
  std::vector<double> recent_;
};

/// Counts the looks in a row at which something holds.
struct Streak {
  int64_t length = 0;
  int64_t since = 0;

  int64_t extend(bool holds, int64_t step) {
    if (length == 0) since = step;
    return length = holds ? length + 1 : 0;
  }
};

LOVELY_END_DETAIL
