// The tensors that a run is held against.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/compare.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/layouts.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/walk/contents.hpp"

LOVELY_BEGIN_DETAIL

struct Reference {
  /// The tensor in one order of its axes.
  struct Layout {
    Axes axes;
    Sample sample;
    /// The usual size of a value.
    double scale;
  };

  std::string name;
  at::Tensor values;
  Summary summary;
  double epsilon = 0;
  /// If it has a mask, the values at or below this are the masked ones.
  std::optional<double> mask = std::nullopt;
  /// Its own comes first.
  std::vector<Layout> layouts = {};
  /// The earlier one with the same values, as a block has with its last layer.
  std::optional<size_t> repeats = std::nullopt;

  bool is_input() const { return name == "input" || name.rfind("input.", 0) == 0; }
  bool is_output() const { return name == "output" || name.rfind("output.", 0) == 0; }
  bool is_constant() const {
    return values.numel() > 1 && summary.stats->min == summary.stats->max;
  }
  double size() const { return mask ? layouts[0].scale : root_mean_square(*summary.stats); }

  double estimate(const Sample& actual, size_t layout) const {
    return estimated_error(actual, layouts[layout].sample, layouts[layout].scale);
  }

  /// The relative error of a tensor with as many values, from all of them.
  double error(const at::Tensor& actual, size_t layout) const {
    const auto [ours, theirs] = unobserved([&] {
      const at::Tensor expected = values.permute(layouts[layout].axes);
      const at::Tensor shaped = actual.reshape(expected.sizes());
      if (!mask || !actual.is_floating_point() || actual.element_size() == 1)
        return std::pair(shaped, expected);
      const at::Tensor there = expected.to(shaped.device());
      const at::Tensor is_masked = there.le(*mask).logical_and(shaped.le(kMildestMask));
      return std::pair(shaped.masked_fill(is_masked, 0), there.masked_fill(is_masked, 0));
    });
    Options cheap;
    cheap.show_histogram = cheap.verbose_grad = false;
    // With these bounds, only a NaN or an Inf is a mismatch.
    const Comparison result = compare(ours, theirs, {0, infinity(), true, false}, cheap);
    if (!result.problem.empty()) cannot_read(result.problem);
    return result.mismatches > 0 ? infinity() : *result.relative_l2;
  }
};

inline std::optional<double> mask_of(const at::Tensor& values, const Stats& stats) {
  if (!values.is_floating_point() || values.element_size() == 1) return std::nullopt;
  const double bound = values.scalar_type() == c10::kHalf ? -6.5e4 : -0.99e9;
  // Data that is merely huge has large positive values too.
  const bool is_finite_mask =
      stats.min && stats.min->as<double>() <= bound && stats.max->as<double>() < -kMildestMask;
  if (is_finite_mask) return bound;
  return stats.neg_inf > 0 ? std::optional(-infinity()) : std::nullopt;
}

inline void add_layouts(Reference& reference) {
  const Sizes sizes = reference.values.sizes().vec();
  const std::vector<int64_t> places = sample_places(reference.values.numel());
  std::vector<int64_t> all_places;
  for (Axes& axes : orders_of_axes(sizes.size())) {
    for (const int64_t place : places_before_permuting(places, sizes, axes))
      all_places.push_back(place);
    reference.layouts.push_back({std::move(axes), {}, 0});
  }
  const Sample all = unobserved([&] { return values_at(reference.values, all_places); });
  auto next = all.begin();
  for (Reference::Layout& layout : reference.layouts) {
    for (size_t i = 0; i < places.size(); ++i, ++next)
      layout.sample.push_back(reference.mask && *next <= *reference.mask ? -infinity() : *next);
    // A sample of a tensor that is mostly zeros may have nothing else.
    const double least =
        reference.mask > -infinity() ? 0 : root_mean_square(*reference.summary.stats) / 10;
    layout.scale = std::max(root_mean_square(layout.sample), least);
  }
}

/// Empty if the tensor has no values to match; `skipped` then says why, unless it has no elements.
inline std::optional<Reference> reference_of(const NamedTensor& named, const Options& printing,
                                             std::vector<Skipped>& skipped) {
  Opened opened = open_values(named.tensor, true);
  Reference reference{named.name, opened.values,
                      summary_in_operator(named.tensor, printing, printing.show_histogram),
                      opened.epsilon};
  if (reference.summary.state == State::Empty) return std::nullopt;
  if (!opened.values.defined() || !reference.summary.stats) {
    skipped.push_back(
        {named.name, opened.failure.empty() ? reference.summary.reason : opened.failure});
    return std::nullopt;
  }
  reference.mask = mask_of(reference.values, *reference.summary.stats);
  add_layouts(reference);
  return reference;
}

inline void mark_repeats(std::vector<Reference>& references) {
  std::map<std::tuple<int64_t, double, double, bool>, size_t> latest;
  for (size_t i = 0; i < references.size(); ++i) {
    Reference& reference = references[i];
    const std::tuple key(reference.values.numel(), search_key(reference.layouts[0].sample),
                         reference.size(), reference.epsilon == 0);
    const auto [found, is_new] = latest.emplace(key, i);
    if (is_new) continue;
    if (reference.error(references[found->second].values, 0) == 0) {
      reference.repeats = found->second;
    } else {
      found->second = i;
    }
  }
}

LOVELY_END_DETAIL
