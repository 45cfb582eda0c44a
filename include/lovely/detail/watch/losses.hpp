// Which scalars are losses, and how the run is doing by those.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "lovely/detail/ascii.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/watch/reading.hpp"

LOVELY_BEGIN_DETAIL

/// The course of one loss, in blocks of looks whose means are steadier than one batch.
class LossCurve {
 public:
  struct Block {
    int64_t step = 0;
    double mean = 0;
    /// The standard error of that.
    double noise = 0;
  };

  /// Returns whether a block has ended.
  bool add(int64_t step, double loss, int64_t block_size) {
    if (looks_++ == 0) first_ = smooth_ = lowest_smooth_ = loss;
    latest_ = loss;
    smooth_ += (loss - smooth_) / 5;
    if (smooth_ < lowest_smooth_ - magnitude(lowest_smooth_) / 100)
      std::tie(lowest_smooth_, lowest_look_) = std::pair(smooth_, looks_);
    if (count_++ == 0) open_ = {step};
    const double gap = loss - open_.mean;
    open_.mean += gap / static_cast<double>(count_);
    squares_ += gap * (loss - open_.mean);
    if (count_ < block_size) return false;
    open_.noise =
        std::sqrt(std::exchange(squares_, 0)) / static_cast<double>(std::exchange(count_, 0));
    if (!best_) start_ = open_;
    if (!best_ || open_.mean < best_->mean) best_ = open_;
    if (!progress_ || open_.mean < progress_->mean - magnitude(progress_->mean) / 50)
      std::tie(progress_, progress_look_) = std::pair(open_, looks_);
    last_ = open_;
    return true;
  }

  double first() const { return first_; }
  double latest() const { return latest_; }
  int64_t looks() const { return looks_; }
  /// The latest loss over the first one, also where those are negative.
  double left() const { return first_ == 0 ? 1 : 1 + (latest_ - first_) / magnitude(first_); }
  /// It has just reached a new low, or has little left to fall.
  bool is_learning(int64_t patience) const {
    return (lowest_look_ > 0 && looks_ - lowest_look_ < patience) ||
           (smooth_ >= 0 && smooth_ < first_ / 10);
  }

  /// These need a block that has ended.
  const Block& best() const { return *best_; }
  const Block& last() const { return last_; }

  /// The last block is `factor` times the best, and has lost half of what training had gained.
  bool has_risen(double factor) const {
    const double rise = last_.mean - best_->mean;
    return rise > (factor - 1) * magnitude(best_->mean) &&
           rise > (std::max(first_, start_.mean) - best_->mean) / 2 &&
           rise > 4 * std::hypot(last_.noise, best_->noise);
  }

  /// The last block is back where the first was, after a clear fall.
  bool has_lost_all() const {
    const double gain = start_.mean - best_->mean;
    return gain > magnitude(start_.mean) / 5 && gain > 8 * std::hypot(last_.noise, best_->noise) &&
           last_.mean > start_.mean - gain / 10;
  }

  /// It has never been clearly below its first block, nor its first value.
  bool has_never_fallen() const {
    const double start = std::max(start_.mean, first_ - 3 * start_.noise * std::sqrt(20.0));
    return best_->mean >
               start - magnitude(start) / 200 - 4 * std::hypot(start_.noise, best_->noise) &&
           start != 0;
  }

  /// The step since which it has not fallen, if that is the longer part of the run and it is not
  /// near zero.
  std::optional<int64_t> flat_since(int64_t least_looks) const {
    const bool is_flat = progress_ &&
                         looks_ - progress_look_ >= std::max(least_looks, progress_look_) &&
                         magnitude(progress_->mean) > magnitude(first_) / 100;
    return is_flat ? std::optional(progress_->step) : std::nullopt;
  }

 private:
  int64_t looks_ = 0;
  double first_ = 0;
  double latest_ = 0;
  double smooth_ = 0;
  double lowest_smooth_ = 0;
  int64_t lowest_look_ = 0;

  Block open_;
  int64_t count_ = 0;
  double squares_ = 0;
  Block start_;
  Block last_;
  std::optional<Block> best_;
  /// The last block that was clearly better than the one before it of this kind.
  std::optional<Block> progress_;
  int64_t progress_look_ = 0;
};

class Losses {
 public:
  /// `chosen` is the name that the user has given, or "".
  explicit Losses(std::string chosen) : chosen_(std::move(chosen)) {}

  /// Call it for each scalar. A graph behind it is a fact, and a name a suggestion: either will do,
  /// until a scalar has both.
  void consider(const Reading& reading) {
    const std::string lower = lower_case(reading.name);
    const bool is_named = lower.find("loss") != std::string::npos &&
                          lower.find("scale") == std::string::npos && !ends_with(lower, "weight");
    const int rank = !chosen_.empty() ? (reading.name == chosen_ ? 3 : 0)
                                      : (is_named ? 1 : 0) + (reading.has_graph ? 1 : 0);
    if (rank == 0 || rank < rank_ || curves_.size() >= kMost) return;
    if (rank > std::exchange(rank_, rank)) {
      auto own = curves_.extract(reading.name);
      curves_.clear();
      curves_.insert(std::move(own));
    }
    curves_[reading.name];
  }

  /// Null unless it is a loss.
  LossCurve* find(const std::string& name) {
    const auto found = curves_.find(name);
    return found == curves_.end() ? nullptr : &found->second;
  }
  bool has(const std::string& name) const { return curves_.count(name) > 0; }
  const std::map<std::string, LossCurve>& all() const { return curves_; }

  /// The one that began largest, as a total does. Null if there is none.
  const LossCurve* main() const {
    const LossCurve* found = nullptr;
    for (const auto& [name, curve] : curves_) {
      if (curve.looks() > 0 && (found == nullptr || curve.first() > found->first())) found = &curve;
    }
    return found;
  }

  /// Another loss comes about as often, as in a GAN, where a validation's comes seldom.
  bool has_rival(const LossCurve& loss) const {
    return std::any_of(curves_.begin(), curves_.end(), [&](const auto& other) {
      return &other.second != &loss && 8 * other.second.looks() > loss.looks();
    });
  }

  /// Another loss is at least as large and falls, so this scalar may be a term of that one.
  bool is_term(const std::string& name, double value) const {
    return std::any_of(curves_.begin(), curves_.end(), [&](const auto& other) {
      return other.first != name && other.second.looks() > 0 && other.second.latest() >= value &&
             other.second.left() < 1;
    });
  }

 private:
  static constexpr size_t kMost = 64;

  std::string chosen_;
  int rank_ = 0;
  std::map<std::string, LossCurve> curves_;
};

LOVELY_END_DETAIL
