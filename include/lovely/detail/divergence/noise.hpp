// How large an error rounding alone explains.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/difference.hpp"
#include "lovely/detail/divergence/lead.hpp"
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

/// A few values can happen to be small, which makes their relative error large.
inline double chance_for(int64_t count) { return 1 + 4 / std::sqrt(static_cast<double>(count)); }

inline bool is_sum(const std::string& op) { return op.rfind("aten::add", 0) == 0; }

/// Where a counterpart comes from.
struct Origin {
  /// That of the coarsest dtype that it was computed from.
  double epsilon;
  std::string op = {};
};

struct ErrorLimits {
  double whole = 0;
  /// Up to this, the error may be noise that has grown too large to tell a bug from.
  double unclear = 0;
  /// Up to this, a match shows no jump of its own, and so can confirm what it was computed from.
  double steady = 0;
  /// For a part, before its chance.
  double part = 0;
  /// Where the noise was measured, the least that any part is taken to have.
  double measured = 0;
};

/// Learns from the tensors that match, in their order.
class Noise {
 public:
  explicit Noise(const DivergenceOptions& options)
      : threshold_(options.exact ? 0 : options.threshold), jump_(options.jump) {}

  bool has_threshold() const { return threshold_.has_value(); }
  double jump(double epsilon) const { return jump_.value_or(is_narrow(epsilon) ? 4 : 16); }

  /// How many times the measured noise an error may be without any lead.
  double measured_jump() const { return jump_.value_or(6); }

  /// The same with the lead. See Note [The lead]. A cache has the rows
  /// of all passes, which no layer has magnified since.
  double measured_jump(const Reference& reference) const {
    const double lead =
        reference.role() == Role::Cache ? lead_.highest_ever() / 2 : lead_.of_any_row();
    return measured_jump() * std::max(kShareForRows * lead, 1.0);
  }

  /// The same for one row of `count`. Part of the jump is for a port that rounds more than the
  /// original. If its `usual` row does not, a single wrong token stands out sooner.
  double jump_of_row(size_t row, size_t count, double usual) const {
    return measured_jump() *
           std::max(kShareForRows * lead_.of_row(row, count), std::min(kShareForRows * usual, 1.0));
  }

  ErrorLimits limits(const Reference& reference, const Origin& origin) const {
    const double epsilon = std::max({origin.epsilon, reference.epsilon, reference_epsilon_});
    if (threshold_) return with_parts(*threshold_, epsilon);
    if (reference.epsilon == 0)
      return with_parts(limit_of_integers(reference, origin), 1, infinity());
    if (reference.role() == Role::Input) return with_parts(2 * epsilon, epsilon);
    const double factor = jump(epsilon) * chance_for(reference.numel);
    // What no 16-bit tensor has gone into, such as a table of angles, inherits none of their noise.
    const double largest = is_narrow(epsilon) ? largest_ : std::min(largest_, largest_wide_);
    const double noise =
        std::max(least_noise(epsilon), inherited_noise(reference, origin.op, largest));
    // However the noise grows, a limit stays far below the error of a wrong layer.
    const double ceiling =
        std::max(std::min(2 * std::sqrt(epsilon) * chance_for(reference.numel), 0.3),
                 jump(epsilon) * least_noise(epsilon));
    // A ReLU whose input is nearly zero flips by chance, which moves a gradient far more than
    // rounding.
    const bool is_gradient = reference.role() == Role::Gradient;
    ErrorLimits limits =
        with_parts(is_gradient ? ceiling : std::min(factor * noise, ceiling), epsilon);
    if (is_gradient) limits.part = infinity();
    limits.unclear = std::min(factor * noise, kRelated);
    // In 16 bits, an error that stands out from the latest layers may be a bug, however large
    // earlier ones were.
    if (is_narrow(epsilon) && !is_gradient) {
      const double recent =
          std::max(least_noise(epsilon), inherited_noise(reference, origin.op, recent_));
      limits = {std::min(limits.whole, factor * recent), limits.unclear, 0,
                2 * std::min(limits.whole, factor * recent)};
    }
    if (is_narrow(epsilon))
      limits.steady =
          std::min(factor * std::max(epsilon, inherited_noise(reference, origin.op, largest_)),
                   ceiling) *
          3 / 8;
    return limits;
  }

  /// The same for what inherits no noise.
  ErrorLimits least_limits(const Reference& reference, const Origin& origin) const {
    const double epsilon = std::max(origin.epsilon, reference.epsilon);
    return with_parts(
        threshold_.value_or(jump(epsilon) * least_noise(epsilon) * chance_for(reference.numel)),
        epsilon);
  }

  /// The same where the original has also run in the port's dtype, with the error `measured`.
  ErrorLimits measured_limits(const Reference& reference, const Origin& origin,
                              double measured) const {
    const auto known = by_layer_.find(reference.recorded->subject);
    const double usual = known == by_layer_.end() ? 0 : known->second;
    const double noise = std::max({measured, usual, origin.epsilon / 4});
    const double limit = measured_jump(reference) * noise * chance_for(reference.numel);
    return {std::min(limit, 0.3), std::min(limit, 2.0), limit / 3, 0, noise};
  }

  /// `ratios` is for a match whose noise was `measured`.
  void note_match(const Reference& reference, const Origin& origin, const Difference& difference,
                  std::optional<double> measured, const NoiseRatios& ratios = {}) {
    if (reference.epsilon == 0) return;
    reference_epsilon_ = std::max(reference_epsilon_, reference.epsilon);
    if (!is_narrow(std::max(origin.epsilon, reference_epsilon_)))
      largest_wide_ = std::max(largest_wide_, difference.error);
    // The error of a few values says little about the next layer's. Nor may one error set the pace.
    const double most =
        2 * std::max(largest_, least_noise(std::max(origin.epsilon, reference.epsilon)));
    // A tensor on the way to a layer can pass for it, so a better match takes its lesson back.
    if (last_ != reference.recorded)
      std::tie(largest_before_, recent_before_) = std::pair(largest_, recent_ * 0.8);
    if (reference.numel >= 8) recent_ = std::max(recent_before_, std::min(difference.error, most));
    if (reference.numel >= 8)
      largest_ = std::max(largest_before_, std::min(difference.error, most));
    if (measured) {
      double& usual = by_layer_.try_emplace(reference.recorded->subject, *measured).first->second;
      usual += (*measured - usual) / 4;
      const size_t first_row = ratios.rows.empty() ? 0 : ratios.rows[0].first;
      const bool is_rival = last_ == reference.recorded && first_row == last_first_row_;
      is_rival ? lead_ = lead_before_ : lead_before_ = lead_;
      lead_.note(ratios);
      last_first_row_ = first_row;
    }
    last_ = reference.recorded;
    last_absolute_ = difference.error * difference.size;
    last_centred_ = difference.spread > 0 ? last_absolute_ / difference.spread : 0;
    if (is_sum(origin.op)) last_sum_ = {reference.numel, last_absolute_};
  }

  /// The weights of the two sides have moved apart by this share.
  void note_drift(double share) {
    largest_before_ = largest_ = std::max(largest_, share);
    largest_wide_ = std::max(largest_wide_, share);
  }

 private:
  static constexpr double kShareForRows = 0.6;

  /// A wide dtype has room to spare between its noise and any bug.
  static double least_noise(double epsilon) { return (is_narrow(epsilon) ? 2 : 4) * epsilon; }

  static ErrorLimits with_parts(double limit, double epsilon,
                                std::optional<double> part = std::nullopt) {
    return {limit, limit, limit, part.value_or(limit * (is_narrow(epsilon) ? 2 : 100))};
  }

  double inherited_noise(const Reference& reference, const std::string& op, double noise) const {
    // A softmax turns an absolute error into a relative one, a norm takes the mean away, and the
    // terms of a sum can cancel.
    if (op.find("softmax") != std::string::npos) noise = std::max(noise, last_absolute_);
    if (op.find("_norm") != std::string::npos) noise = std::max(noise, last_centred_);
    if (op == "aten::instance_norm") noise = std::max(noise, last_centred_by_channel());
    if (is_sum(op) && last_sum_.first == reference.numel && !is_narrow(largest_) &&
        reference.scale > 0)
      noise = std::max(noise, std::min(last_sum_.second / reference.scale, 16 * largest_));
    return noise;
  }

  /// Noise decides near ties, so some share of the indices of an arg max may differ altogether.
  double limit_of_integers(const Reference& reference, const Origin& origin) const {
    const std::string& op = origin.op;
    const bool picks = op == "aten::argmax" || op == "aten::argmin" || op == "aten::max" ||
                       op == "aten::min" || op == "aten::topk";
    return picks && is_narrow(origin.epsilon) && reference.numel >= 64 &&
                   reference.role() != Role::Input
               ? std::min(2 * std::sqrt(std::max(largest_, origin.epsilon)), 0.3)
               : 0;
  }

  /// An instance norm magnifies the error of a channel that is nearly flat.
  double last_centred_by_channel() const {
    if (last_ == nullptr) return 0;
    const Opened last = open_values(last_->stored, true);
    if (last.shape.size() < 3 || !last.values.is_floating_point()) return 0;
    const double gain = unobserved([&] {
      const at::Tensor rows =
          last.values.reshape({last.shape[0] * last.shape[1], -1}).to(c10::kFloat);
      return rows.var(1, false).add(1e-5).reciprocal().mean().sqrt().item<double>();
    });
    return is_finite(gain) ? last_absolute_ * gain : 0;
  }

  std::optional<double> threshold_;
  std::optional<double> jump_;
  double reference_epsilon_ = 0;
  double largest_ = 0;
  double largest_before_ = 0;
  double largest_wide_ = 0;
  /// The same, where earlier layers fade.
  double recent_ = 0;
  double recent_before_ = 0;
  /// The running mean of each layer's measured noise, over the passes.
  std::unordered_map<std::string, double> by_layer_;
  Lead lead_;
  Lead lead_before_;
  /// Where the last match began, if it was a chunk.
  size_t last_first_row_ = 0;
  const Recorded* last_ = nullptr;
  /// The error of the last match: for each value, and over the spread of the values.
  double last_absolute_ = 0;
  double last_centred_ = 0;
  /// The size of the last sum that matched, and its error for each value.
  std::pair<int64_t, double> last_sum_{0, 0};
};

LOVELY_END_DETAIL
