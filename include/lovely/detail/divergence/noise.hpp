// How large an error rounding alone explains.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

inline void check_options(const char* function, const DivergenceOptions& options) {
  TORCH_CHECK_VALUE(
      !options.threshold || (is_finite(*options.threshold) && *options.threshold >= 0),
      "lovely::", function, ": threshold must be finite and at least 0, but got ",
      *options.threshold);
  TORCH_CHECK_VALUE(!options.jump || (is_finite(*options.jump) && *options.jump >= 1),
                    "lovely::", function, ": jump must be finite and at least 1, but got ",
                    *options.jump);
}

/// Goes through the references in their order, and learns from those that match.
class Noise {
 public:
  explicit Noise(const DivergenceOptions& options) : options_(options) {}

  /// `epsilon` is that of the coarsest dtype that the counterpart was computed from, by `op`.
  double limit(const Reference& reference, double epsilon, const std::string& op) const {
    if (options_.threshold) return *options_.threshold;
    if (reference.epsilon == 0) return 0;
    epsilon = std::max({epsilon, reference.epsilon, reference_epsilon_});
    if (reference.is_input()) return 2 * epsilon;
    // A wide dtype has room to spare between its noise and any bug.
    const bool is_narrow = epsilon > 1e-4;
    double noise = std::max(largest_, (is_narrow ? 2 : 4) * epsilon);
    // A softmax turns an absolute error into a relative one, and a norm takes the mean away.
    if (op.find("softmax") != std::string::npos) noise = std::max(noise, last_absolute_);
    if (op.find("_norm") != std::string::npos) noise = std::max(noise, last_centred_);
    // A few values can happen to be small, which makes their relative error large.
    const double chance = 1 + 4 / std::sqrt(static_cast<double>(reference.values.numel()));
    const double ceiling = std::min(30 * std::sqrt(epsilon), 0.3);
    return std::min(options_.jump.value_or(is_narrow ? 4 : 16) * noise * chance, ceiling);
  }

  void note_match(const Reference& reference, double error) {
    if (reference.epsilon == 0) return;
    reference_epsilon_ = std::max(reference_epsilon_, reference.epsilon);
    // The error of a few values says little about the next layer's.
    if (reference.values.numel() >= 8) largest_ = std::max(largest_, error);
    last_absolute_ = error * reference.size();
    const double spread = reference.summary.stats->stddev().value_or(0);
    last_centred_ = spread > 0 ? last_absolute_ / spread : 0;
  }

 private:
  DivergenceOptions options_;
  double reference_epsilon_ = 0;
  double largest_ = 0;
  /// The error of the last match: for each value, and over the spread of the values.
  double last_absolute_ = 0;
  double last_centred_ = 0;
};

LOVELY_END_DETAIL
