// What the rules remember of a series: its start, its recent past, and how long a state has lasted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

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

/// A stretch in which a size keeps setting new records.
class Climb {
 public:
  struct Start {
    int64_t step;
    double size;
    /// It began after the first looks, in which much grows from near zero.
    bool is_late;
  };

  /// Null unless it is climbing.
  const Start* add(int64_t step, double size) {
    ++looks_;
    if (size > 1.05 * record_) {
      if (!start_ && record_ > 0) start_ = {step, record_, looks_ > kSettling};
      record_ = size;
      last_record_ = looks_;
    } else if (looks_ - last_record_ > kPause) {
      start_.reset();
    }
    return start_ ? &*start_ : nullptr;
  }

 private:
  static constexpr int64_t kPause = 6;
  static constexpr int64_t kSettling = 50;

  int64_t looks_ = 0;
  double record_ = 0;
  int64_t last_record_ = 0;
  std::optional<Start> start_;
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

/// Finds the rise of a loss that undoes its training, which may stay below where it began.
class Relapse {
 public:
  struct Rise {
    int64_t step;
    double from;
    double to;
  };

  /// One hard batch is no relapse, so the loss must also stay up for three looks in a row.
  std::optional<Rise> add(int64_t step, double loss) {
    if (recent_.empty()) first_ = loss;
    recent_.push_back(loss);
    if (recent_.size() > kKept) recent_.erase(recent_.begin());
    if (recent_.size() < kFewest) return std::nullopt;
    // The newer half is left out, so that a rise over several steps does not lift its own bar.
    const auto [low, high] = std::minmax_element(
        recent_.begin(), recent_.begin() + static_cast<std::ptrdiff_t>(recent_.size() / 2));
    const double bar = *high + (*high > 0 ? 9 : 2) * std::max(-*low, *high);
    if (high_.length == 0) rise_ = {step, *high, loss};
    rise_.to = std::max(rise_.to, loss);
    const double raised = *high + (bar - *high) / 3;
    const bool has_lasted = high_.extend(bar != 0 && loss > raised, step) >= 3;
    const bool is_large = rise_.to > bar && rise_.to > first_ - magnitude(first_) / 2;
    return has_lasted && is_large ? std::optional(rise_) : std::nullopt;
  }

 private:
  static constexpr size_t kFewest = 20;
  static constexpr size_t kKept = 60;

  double first_ = 0;
  std::vector<double> recent_;
  Streak high_;
  Rise rise_{};
};

LOVELY_END_DETAIL
