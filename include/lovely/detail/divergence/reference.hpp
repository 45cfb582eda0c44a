// One tensor that a run is held against, and its samples.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/layouts.hpp"
#include "lovely/detail/divergence/recording.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"

LOVELY_BEGIN_DETAIL

struct Reference {
  /// The tensor in one order of its axes.
  struct Layout {
    Axes axes;
    Sample sample;
  };

  const Recorded* recorded;
  /// With and without the axes of size 1.
  Sizes shape = {};
  Sizes sizes = {};
  int64_t numel = 0;
  double epsilon = 0;
  /// The values at or below this are those of a mask.
  double mask = -infinity();
  /// The usual size of a value.
  double scale = 0;
  /// Its own comes first.
  std::vector<Layout> layouts = {};
  /// Undefined if it has to be read again.
  at::Tensor kept = {};

  const std::string& name() const { return recorded->name; }
  Role role() const { return recorded->role; }
  at::Tensor values() const { return kept.defined() ? kept : values_of(recorded->stored); }
  Summary summary(const Options& printing) const {
    return summary_in_operator(recorded->stored, printing, printing.show_histogram);
  }

  double estimate(const Sample& actual, size_t layout) const {
    return estimated_error(actual, layouts[layout].sample, scale);
  }

  /// Noise can favour another order of a nearly symmetric tensor, so that must be clearly better.
  std::pair<size_t, double> best_layout(const Sample& actual) const {
    std::pair<size_t, double> best{0, estimate(actual, 0)};
    for (size_t layout = 1; layout < layouts.size(); ++layout) {
      const double other = estimate(actual, layout);
      if (other < kRelated && other < best.second / (best.first == 0 ? 2 : 1))
        best = {layout, other};
    }
    return best;
  }

  /// The axis of `sizes` along which a port may compute only a part: that of the tokens.
  std::optional<size_t> token_axis() const {
    const size_t behind = epsilon == 0 ? 1 : 2;
    return sizes.size() >= behind ? std::optional(sizes.size() - behind) : std::nullopt;
  }
};

inline Sample without_mask(Sample sample, double mask) {
  for (double& x : sample) x = x <= mask ? -infinity() : x;
  return sample;
}

/// A mask may be as mild as -1e4. It then shows as several values at one depth, far below all the
/// others. Returns a bound that lies between the two.
inline std::optional<double> mild_mask_in(Sample sample) {
  sample.erase(std::remove_if(sample.begin(), sample.end(), [](double x) { return !is_finite(x); }),
               sample.end());
  const auto is_deep = [](double x) { return x <= kMildestMask; };
  if (std::count_if(sample.begin(), sample.end(), is_deep) < 4) return std::nullopt;
  std::sort(sample.begin(), sample.end());
  const auto rest = std::partition_point(sample.begin(), sample.end(), is_deep);
  const double top = *(rest - 1);
  if (rest == sample.end() || sample[0] < 1.02 * top || *rest < top / 10) return std::nullopt;
  return std::min(0.9 * top, kMildestMask);
}

inline void add_layouts(Reference& reference, Sample own) {
  // Data that is merely huge has large positive values too.
  if (reference.epsilon > 0 && !(*std::max_element(own.begin(), own.end()) >= -kMildestMask)) {
    const double usual = reference.kept.scalar_type() == c10::kHalf ? -6.5e4 : -0.99e9;
    reference.mask = std::max(usual, mild_mask_in(own).value_or(usual));
  }
  for (Axes& axes : orders_of_axes(reference.sizes.size())) {
    const auto sample = [&] {
      return values_at(reference.kept, places_before_permuting(sample_places(reference.numel),
                                                               reference.sizes, axes));
    };
    Sample values = reference.layouts.empty() ? own : unobserved(sample);
    reference.layouts.push_back({std::move(axes), without_mask(std::move(values), reference.mask)});
  }
  const Sample& sample = reference.layouts[0].sample;
  reference.scale = root_mean_square(sample);
  // A sample of a tensor that is mostly zeros may have nothing else.
  if (reference.numel > kSampleSize &&
      std::count(sample.begin(), sample.end(), 0) > kSampleSize * 3 / 4) {
    const std::optional<Stats> stats = summary_in_operator(reference.kept, {}, false).stats;
    if (stats && stats->min && stats->min->as<double>() > reference.mask)
      reference.scale = std::max(reference.scale, root_mean_square(*stats));
  }
}

/// Empty if the tensor has no values to match; `opened.failure` then says why.
inline std::optional<Reference> reference_of(const Recorded& recorded, Opened opened) {
  if (!opened.values.defined() || opened.values.numel() == 0) return std::nullopt;
  Reference reference{&recorded, std::move(opened.shape), opened.values.sizes().vec(),
                      opened.values.numel(), opened.epsilon};
  reference.kept = std::move(opened.values);
  add_layouts(reference, std::move(opened.sample));
  return reference;
}

/// As a block has with its last layer.
inline bool has_same_bits(const Reference& a, const Reference& b) {
  const Sample& sample = a.layouts[0].sample;
  if (a.numel != b.numel || a.epsilon != b.epsilon ||
      std::memcmp(sample.data(), b.layouts[0].sample.data(), sample.size() * sizeof(double)) != 0)
    return false;
  const at::Tensor ours = a.values();
  const at::Tensor theirs = b.values();
  return ours.scalar_type() == theirs.scalar_type() && unobserved([&] {
           return std::memcmp(first_element(ours.cpu().contiguous()),
                              first_element(theirs.cpu().contiguous()), ours.nbytes()) == 0;
         });
}

LOVELY_END_DETAIL
