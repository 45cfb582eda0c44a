// What the values of a departing pair suggest.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/layouts.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

/// The argument of `permute` that turns the reference into that layout.
inline std::string axes_text(const Reference& reference, size_t layout) {
  const std::vector<int64_t>& shape = reference.shape;
  Axes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Axes long_axes;
  std::copy_if(order.begin(), order.end(), std::back_inserter(long_axes),
               [&](int64_t axis) { return shape[static_cast<size_t>(axis)] != 1; });
  const Axes& axes = reference.layouts[layout].axes;
  for (size_t i = 0; i < axes.size() && axes.size() == long_axes.size(); ++i)
    order[static_cast<size_t>(long_axes[i])] = long_axes[static_cast<size_t>(axes[i])];
  return "axes permuted as " + shape_text(order);
}

/// Whether the shape shows that the program means another order of the axes. If it also fits the
/// reference's own order, the permutation may be the bug.
inline bool is_plainly_another_layout(const Sizes& shape, const Reference& reference,
                                      size_t layout) {
  const Sizes& own = reference.sizes;
  return is_regrouping(shape, permuted_sizes(own, reference.layouts[layout].axes)) &&
         !is_regrouping(shape, own);
}

/// The line, if it explains the values as well as `limit` asks, and far better than no line does.
inline std::optional<Fit> telling_fit(const Sample& actual, const Reference& reference,
                                      size_t layout, double limit) {
  const std::optional<Fit> fit = fit_line(actual, reference.layouts[layout].sample);
  const bool tells = fit && fit->rest <= std::clamp(limit, 1e-6, 0.1) &&
                     4 * fit->rest < reference.estimate(actual, layout);
  return tells ? fit : std::nullopt;
}

/// Whether both have the same range and moments.
inline bool has_same_values(const Summary& actual, const Summary& reference, double limit) {
  if (!actual.stats || !reference.stats) return false;
  const Stats& expected = *reference.stats;
  if (actual.stats->finite != expected.finite || expected.finite < 4 ||
      expected.min == expected.max)
    return false;
  const auto is_near = [&](double a, double e, double slack) {
    return magnitude(a - e) <= slack * limit * (magnitude(e) + root_mean_square(expected));
  };
  return is_near(actual.stats->min->as<double>(), expected.min->as<double>(), 0.2) &&
         is_near(actual.stats->max->as<double>(), expected.max->as<double>(), 0.2) &&
         is_near(*actual.stats->mean(), *expected.mean(), 0.02) &&
         is_near(*actual.stats->stddev(), *expected.stddev(), 0.02);
}

inline std::string line_hint(const Fit& fit, const Reference& reference, double limit) {
  const double noise = std::max(fit.rest, std::min(limit / 8, 1e-6));
  const bool has_factor = magnitude(fit.factor - 1) > noise * magnitude(fit.factor);
  const bool has_offset = magnitude(fit.offset) > noise * magnitude(fit.factor) * reference.scale;
  if (!has_factor && !has_offset) return "";
  // A factor near 1 needs more digits to show.
  const int digits =
      3 + static_cast<int>(std::clamp(-std::log10(magnitude(fit.factor - 1)), 0.0, 12.0));
  std::string text = "actual is about expected";
  if (has_factor) text += fmt::format(" times {:.{}g}", fit.factor, digits);
  if (has_offset)
    text += fmt::format(" {} {:.3g}", fit.offset < 0 ? "minus" : "plus", magnitude(fit.offset));
  return text + (has_offset ? has_factor ? ": a constant factor and offset" : ": a constant offset"
                            : ": a constant factor");
}

/// The mistakes that are made in preparing an image, or "".
inline std::string image_hint(const Sample& sample, const Reference& reference, double limit) {
  const Sizes& sizes = reference.sizes;
  const Places places = sample_places(reference.numel);
  // The channels come first, second or last.
  int64_t stride = 1;
  for (size_t axis = sizes.size(); sizes.size() >= 3 && axis-- > 0; stride *= sizes[axis]) {
    if (sizes[axis] != 3) continue;
    const at::Tensor values = reference.values();
    const Sample reversed =
        unobserved([&] { return values_at(values.flip(static_cast<int64_t>(axis)), places); });
    if (estimated_error(sample, reversed, reference.scale) <= limit)
      return "actual has its channels reversed: BGR for RGB?";
    std::vector<Fit> fits;
    for (int64_t channel = 0; channel < 3; ++channel) {
      Sample ours;
      Sample theirs;
      for (size_t i = 0; i < places.size(); ++i) {
        if (places[i] / stride % 3 != channel) continue;
        ours.push_back(sample[i]);
        theirs.push_back(reference.layouts[0].sample[i]);
      }
      if (const auto fit = fit_line(ours, theirs); fit && fit->rest <= limit) fits.push_back(*fit);
    }
    if (fits.size() == 3)
      return fmt::format(
          "each channel has a scale and an offset of its own, as from a normalisation: actual is "
          "about expected times [{}] plus [{}]",
          join(fits, ", ", [](const Fit& fit) { return fmt::format("{:.3g}", fit.factor); }),
          join(fits, ", ", [](const Fit& fit) { return fmt::format("{:.3g}", fit.offset); }));
  }
  return "";
}

/// `report.actual` is the summary of the counterpart, whose sample this is.
inline void add_value_hints(Divergence& report, const Divergence::Row& row, const Sample& sample,
                            const Reference& reference, size_t layout) {
  const double epsilon =
      report.actual && report.actual->dtype.find("16") != std::string::npos ? 0x1p-7 : 0x1p-23;
  // The rounding of a weight is far coarser than that of its update.
  const double limit =
      std::max({row.limit, 8 * epsilon, reference.role() == Role::Update ? 1e-2 : 1e-5});
  const size_t before = report.hints.size();
  if (layout != 0) report.hints.push_back("actual has its " + axes_text(reference, layout));
  if (const auto fit = telling_fit(sample, reference, layout, limit)) {
    if (std::string hint = line_hint(*fit, reference, limit); !hint.empty())
      report.hints.push_back(std::move(hint));
  }
  if (std::string hint = report.hints.size() == before && row.error > limit
                             ? image_hint(sample, reference, limit)
                             : "";
      !hint.empty())
    report.hints.push_back(std::move(hint));
  if (reference.role() == Role::Update && is_running_statistic(reference.recorded->subject))
    report.hints.emplace_back("compare the momentum of the norm, and its mode");
  else if (reference.role() == Role::Update)
    report.hints.emplace_back(
        "the gradients match, so compare the optimizers: the learning rate, weight decay, betas, "
        "eps and clipping");
  if (!report.actual) return;
  if (report.hints.size() == before && row.error > 0.3 &&
      has_same_values(*report.actual, *report.expected, limit))
    report.hints.emplace_back(
        "actual seems to have the same values in another order: permuted axes, or a reshape in "
        "place of a permute?");
  if (has_nan(*report.actual) && !has_nan(*report.expected))
    report.hints.emplace_back("actual has NaN: a NanTracer finds the operator that made it");
}

LOVELY_END_DETAIL
