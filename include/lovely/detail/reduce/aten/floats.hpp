// Note [Rounds for floats]
// The first round is enough for most data. If it meets a NaN or an Inf, a
// second finds the counts and the range of the finite values. If the variance of the first is not
// to be trusted, a last round takes it from offsets: these are from about the mean, so nothing
// cancels, and are scaled by about the range, so nothing overflows or underflows. That makes
// float32 accurate enough.
#pragma once

#include <ATen/ops/aminmax.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/var_mean.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/aten/chunk.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/detail/storage/chunks.hpp"

LOVELY_BEGIN_DETAIL

inline at::Tensor not_finite(const at::Tensor& x) { return x.sub(x).ne(0); }

/// The least and the greatest finite value; then how many are not finite, +Inf, and -Inf.
inline at::Tensor finite_range(const at::Tensor& x) {
  const auto count = [&](const at::Tensor& mask) { return mask.sum(x.scalar_type()); };
  Tensors row(5);
  {
    // A count casts its mask, so no other temporary is alive then.
    const at::Tensor skipped = not_finite(x);
    row[2] = count(skipped);
    const at::Tensor filled = x.masked_fill(skipped, infinity());
    row[0] = filled.min();
    row[1] = filled.masked_fill_(skipped, -infinity()).max();
  }
  row[3] = count(x.eq(infinity()));
  row[4] = count(x.eq(-infinity()));
  return at::stack(row);
}

class FloatChunk final : public Chunk {
 public:
  /// A chunk has at most 2^24 elements, so that a float holds its counts exactly.
  FloatChunk(int64_t count, bool is_double) : count_(count), is_double_(is_double) {}

  /// One temporary like the chunk, and a mask.
  static int64_t spare_bytes(int64_t element_size) { return element_size + 1; }

  at::Tensor row(const at::Tensor& x) const override {
    return step_ == Step::Survey ? survey(x)
           : step_ == Step::Mask ? finite_range(x)
                                 : offset_moments(x);
  }

  void take(const std::vector<Number>& row) override {
    const auto at = [&](size_t index) { return row[index].as<double>(); };
    if (step_ == Step::Survey) {
      stats.finite = count_;
      stats.zeros = count_ - row[4].as<int64_t>();
      step_ = Step::Mask;
      // The moments are asked too, because not every device's minimum passes a NaN on.
      if (!is_finite(at(0)) || !is_finite(at(1)) || !is_finite(at(2)) || !is_finite(at(3))) return;
      take_range(at(0), at(1));
      if (progress != Progress::All) take_estimate(at(2), at(3));
    } else if (step_ == Step::Mask) {
      stats.pos_inf = row[3].as<int64_t>();
      stats.neg_inf = row[4].as<int64_t>();
      stats.finite = count_ - row[2].as<int64_t>();
      stats.nan = row[2].as<int64_t>() - inf_count(stats);
      take_range(at(0), at(1));
    } else {
      take_offset_moments(at(0), at(1), row.size() > 2 ? at(2) : 0);
    }
  }

 private:
  enum class Step { Survey, Mask, Offsets };

  static Tensors variance_and_mean(const at::Tensor& x) {
    const auto [variance, mean] = at::var_mean(x, /*unbiased=*/false);
    return {variance, mean};
  }

  static at::Tensor survey(const at::Tensor& x) {
    const auto [min, max] = at::aminmax(x);
    const Tensors moments = variance_and_mean(x);
    // The norm makes no temporary, but MPS runs it on a single group of threads.
    const at::Tensor nonzero =
        x.is_cuda() || x.is_cpu() ? at::linalg_vector_norm(x, 0) : x.ne(0).sum(x.scalar_type());
    return at::stack({min, max, moments[0], moments[1], nonzero});
  }

  at::Tensor offset_moments(const at::Tensor& x) const {
    const at::Tensor skipped = stats.finite < count_ ? not_finite(x) : at::Tensor();
    const at::Tensor offsets = shift_ == 0
                                   ? x.sub(origin_)
                                   : x.mul(power_of_two(shift_)).sub_(std::ldexp(origin_, shift_));
    if (is_origin_near_mean_) return at::stack(variance_and_mean(offsets));

    const auto cleared = [&] {
      return skipped.defined() ? offsets.masked_fill_(skipped, 0) : offsets;
    };
    const at::Tensor center = cleared().sum().div(stats.finite);
    offsets.sub_(center);
    const Tensors moments = variance_and_mean(cleared());
    return at::stack({moments[0], moments[1], center});
  }

  void take_range(double min, double max) {
    if (stats.finite > 0) set_range(stats, Number(min), Number(max));
    progress = stats.min == stats.max ? Progress::All : Progress::CountsAndRange;
    if (progress == Progress::All) return;
    step_ = Step::Offsets;
    origin_ = std::clamp(0.0, min, max);
    const int exponent = is_finite(max - min) ? std::ilogb(max - min) : 1024;
    const int limit = is_double_ ? 1000 : 126;
    shift_ = std::abs(exponent) < 30 ? 0 : std::clamp(-exponent, -limit, limit);
  }

  void take_estimate(double variance, double mean) {
    if (variance < (is_double_ ? 0x1p-800 : 0x1p-100) || variance > 0x1p800) return;
    // The error of a running variance grows with the ratio of the mean to the deviation.
    const double ratio = magnitude(mean) / std::sqrt(variance);
    if (ratio <= 8) {
      stats.moments =
          moments_around({mean, 0}, 0, variance * static_cast<double>(count_), count_, 0);
      progress = Progress::All;
    } else if (ratio <= 0x1p18) {
      origin_ = mean;
      is_origin_near_mean_ = true;
    }
  }

  /// The moments are over all elements, of which those that are not finite count as offsets of 0.
  void take_offset_moments(double variance, double mean, double center) {
    const int scale = scale_for(*stats.min, *stats.max);
    const auto in_scale = [&](double x, int power) {
      return std::ldexp(x, power * (scale - shift_));
    };
    const auto count = static_cast<double>(count_);
    stats.moments = moments_around(
        exact_sum(std::ldexp(origin_, scale), in_scale(center, 1)), in_scale(mean * count, 1),
        in_scale((variance + mean * mean) * count, 2), stats.finite, scale);
    progress = Progress::All;
  }

  int64_t count_;
  bool is_double_;
  Step step_ = Step::Survey;
  /// Offsets are (x - origin) × 2^shift.
  double origin_ = 0;
  int shift_ = 0;
  bool is_origin_near_mean_ = false;
};

LOVELY_END_DETAIL
