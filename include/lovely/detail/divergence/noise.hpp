// How large an error rounding alone explains.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

inline void check_options(const char* function, const DivergenceOptions& options) {
  LOVELY_ENSURE_VALUE(
      !options.threshold || (is_finite(*options.threshold) && *options.threshold >= 0),
      "lovely::", function, ": threshold must be finite and at least 0, but got ",
      *options.threshold);
  LOVELY_ENSURE_VALUE(!options.jump || (is_finite(*options.jump) && *options.jump >= 1),
                      "lovely::", function, ": jump must be finite and at least 1, but got ",
                      *options.jump);
}

/// Whether that is the epsilon of a dtype of 16 bits or fewer.
inline bool is_narrow(double epsilon) { return epsilon > 1e-4; }

/// Goes through the references in their order, and learns from those that match.
class Noise {
 public:
  explicit Noise(DivergenceOptions options) : options_(std::move(options)) {}

  /// `epsilon` is that of the coarsest dtype that the counterpart was computed from, by `op`.
  double limit(const Reference& reference, double epsilon, const std::string& op) const {
    return options_.threshold ? *options_.threshold : limit_for(reference, epsilon, op, 2);
  }

  /// The largest error with which a match can confirm what it was computed from. In 16 bits a
  /// damped error can pass as a match, so there it must show no jump of its own.
  double confirming_limit(const Reference& reference, double epsilon, const std::string& op) const {
    if (options_.threshold || !is_narrow(epsilon)) return limit(reference, epsilon, op);
    return limit_for(reference, epsilon, op, 1) * 3 / 8;
  }

  void note_match(const Reference& reference, double error) {
    if (reference.epsilon == 0) return;
    reference_epsilon_ = std::max(reference_epsilon_, reference.epsilon);
    // The error of a few values says little about the next layer's.
    if (reference.values.numel() >= 8) largest_ = std::max(largest_, error);
    last_ = &reference;
    last_absolute_ = error * reference.size();
    const double spread = reference.summary.stats->stddev().value_or(0);
    last_centred_ = spread > 0 ? last_absolute_ / spread : 0;
  }

 private:
  /// In a narrow dtype, the noise is taken to be at least `roundings` times its epsilon.
  double limit_for(const Reference& reference, double epsilon, const std::string& op,
                   double roundings) const {
    if (reference.epsilon == 0) return limit_of_integers(epsilon, op);
    epsilon = std::max({epsilon, reference.epsilon, reference_epsilon_});
    if (reference.is_input()) return 2 * epsilon;
    // A wide dtype has room to spare between its noise and any bug.
    double noise = std::max(largest_, (is_narrow(epsilon) ? roundings : 4) * epsilon);
    // A softmax turns an absolute error into a relative one, and a norm takes the mean away.
    if (op.find("softmax") != std::string::npos) noise = std::max(noise, last_absolute_);
    if (op.find("_norm") != std::string::npos) noise = std::max(noise, last_centred_);
    if (op == "aten::instance_norm") noise = std::max(noise, last_centred_by_channel());
    // A few values can happen to be small, which makes their relative error large.
    const double chance = 1 + 4 / std::sqrt(static_cast<double>(reference.values.numel()));
    const double ceiling = std::min(30 * std::sqrt(epsilon), 0.3);
    return std::min(options_.jump.value_or(is_narrow(epsilon) ? 4 : 16) * noise * chance, ceiling);
  }

  /// Noise decides near ties, so some share of the indices of an arg max may differ altogether.
  double limit_of_integers(double epsilon, const std::string& op) const {
    const bool picks = op == "aten::argmax" || op == "aten::argmin" || op == "aten::max" ||
                       op == "aten::min" || op == "aten::topk";
    return picks && is_narrow(epsilon) ? std::min(2 * std::sqrt(std::max(largest_, epsilon)), 0.3)
                                       : 0;
  }

  /// An instance norm magnifies the error of a channel that is nearly flat.
  double last_centred_by_channel() const {
    if (last_ == nullptr || last_->summary.shape.size() < 3 || !last_->values.is_floating_point())
      return 0;
    const int64_t channels = last_->summary.shape[0] * last_->summary.shape[1];
    const double gain = unobserved([&] {
      const at::Tensor rows = last_->values.reshape({channels, -1}).to(c10::kFloat);
      return rows.var(1, false).add(1e-5).reciprocal().mean().sqrt().item<double>();
    });
    return is_finite(gain) ? last_absolute_ * gain : 0;
  }

  DivergenceOptions options_;
  double reference_epsilon_ = 0;
  double largest_ = 0;
  const Reference* last_ = nullptr;
  /// The error of the last match: for each value, and over the spread of the values.
  double last_absolute_ = 0;
  double last_centred_ = 0;
};

LOVELY_END_DETAIL
