// How far the port's noise has lately run ahead of the original's own in 16 bits.
//
// Note [The lead]
// Two correct runs draw their noise apart. Once chance has made a token of the port three times as
// noisy as the original's, the next layers inherit that, while a bug is a jump at one layer. So
// each row is held against its own recent lead. The lead has a bound, or errors could climb by
// steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// The errors of one match, each over the measured noise.
struct NoiseRatios {
  double whole = 0;
  /// The reference has that many rows, and these of them were judged.
  size_t row_count = 0;
  std::vector<std::pair<size_t, double>> rows = {};
};

class Lead {
 public:
  static constexpr double kMost = 4;

  double of_any_row() const { return std::min(of_any_row_, kMost); }
  double highest_ever() const { return highest_ever_; }

  /// In a tensor of another count of rows, it is not known which token a row is.
  double of_row(size_t row, size_t count) const {
    return count == rows_.size() ? std::min(rows_[row], kMost) : of_any_row();
  }

  void note(const NoiseRatios& ratios) {
    if (!ratios.rows.empty() && ratios.row_count != rows_.size())
      rows_.assign(ratios.row_count, of_any_row_);
    follow(of_any_row_, ratios.whole);
    for (const auto& [row, ratio] : ratios.rows) {
      follow(rows_[row], ratio);
      of_any_row_ = std::max(of_any_row_, rows_[row]);
    }
    highest_ever_ = std::max(highest_ever_, of_any_row_);
  }

 private:
  /// It halves in about two blocks of a transformer.
  static void follow(double& lead, double ratio) {
    lead = std::clamp(std::max(0.97 * lead, ratio), 1.0, 2 * kMost);
  }

  std::vector<double> rows_;
  double of_any_row_ = 1;
  double highest_ever_ = 1;
};

LOVELY_END_DETAIL
