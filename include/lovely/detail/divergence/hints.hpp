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
  const std::vector<int64_t>& shape = reference.summary.shape;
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
  const Sizes own = reference.values.sizes().vec();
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
inline bool has_same_values(const Summary& actual, const Reference& reference, double limit) {
  const Stats& expected = *reference.summary.stats;
  if (!actual.stats || actual.stats->finite != expected.finite || expected.finite < 4 ||
      reference.is_constant())
    return false;
  const auto is_near = [&](double a, double e, double slack) {
    return magnitude(a - e) <= slack * limit * (magnitude(e) + reference.size());
  };
  return is_near(actual.stats->min->as<double>(), expected.min->as<double>(), 0.2) &&
         is_near(actual.stats->max->as<double>(), expected.max->as<double>(), 0.2) &&
         is_near(*actual.stats->mean(), *expected.mean(), 0.02) &&
         is_near(*actual.stats->stddev(), *expected.stddev(), 0.02);
}

inline std::string line_hint(const Fit& fit, const Reference& reference, double limit) {
  const double noise = std::max(fit.rest, std::min(limit / 8, 1e-6));
  const bool has_factor = magnitude(fit.factor - 1) > noise * magnitude(fit.factor);
  const bool has_offset = magnitude(fit.offset) > noise * magnitude(fit.factor) * reference.size();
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

/// `report.actual` is the summary of the counterpart, whose sample this is.
inline void add_value_hints(Divergence& report, const Divergence::Row& row, const Sample& sample,
                            const Reference& reference, size_t layout) {
  if (layout != 0) report.hints.push_back("actual has its " + axes_text(reference, layout));
  if (const auto fit = telling_fit(sample, reference, layout, row.limit)) {
    if (std::string hint = line_hint(*fit, reference, row.limit); !hint.empty())
      report.hints.push_back(std::move(hint));
  }
  if (!report.actual) return;
  if (layout == 0 && row.error > 0.3 && has_same_values(*report.actual, reference, row.limit))
    report.hints.emplace_back(
        "actual seems to have the same values in another order: permuted axes, or a reshape in "
        "place of a permute?");
  if (has_nan(*report.actual) && !has_nan(reference.summary))
    report.hints.emplace_back("actual has NaN: a NanTracer finds the operator that made it");
  if (report.actual->device.rfind("cuda", 0) == 0 && report.actual->dtype == "float32" &&
      row.error < 5e-3)
    report.hints.emplace_back(
        "TF32 rounds about this much: switch it off on both sides, or set a threshold");
}

LOVELY_END_DETAIL
