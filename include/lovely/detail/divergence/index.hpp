// Finds the references that an output may be, in a time that does not grow with their number.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/divergence/sample.hpp"

LOVELY_BEGIN_DETAIL

struct Candidate {
  double estimate;
  size_t layout;
  size_t reference;
};

/// The references with one number of elements.
class SizeClass {
 public:
  /// Add them in their order, and then `finish`.
  void add(size_t index, const Reference& reference) {
    members_.push_back(index);
    for (size_t layout = 0; layout < reference.layouts.size(); ++layout)
      by_key_.emplace_back(search_key(reference.layouts[layout].sample), index, layout);
  }
  void finish() { std::sort(by_key_.begin(), by_key_.end()); }

  /// Nearest first, each in its best layout. It tries those that lie around the reference at which
  /// the run last was, which finds noisy matches, and those with the nearest keys, which finds
  /// good ones anywhere.
  std::vector<Candidate> near(const Sample& sample, size_t last_place,
                              const std::vector<Reference>& references) const {
    constexpr ptrdiff_t kReach = 16;
    std::vector<Candidate> found;
    const auto consider = [&](size_t index, size_t layout) {
      // Noise can favour another order of a nearly symmetric tensor, so that must be clearly
      // better.
      const double estimate = references[index].estimate(sample, layout);
      const auto known = std::find_if(found.rbegin(), found.rend(), [&](const Candidate& other) {
        return other.reference == index;
      });
      if (known == found.rend()) {
        found.push_back({estimate, layout, index});
      } else if (estimate < known->estimate / (known->layout == 0 ? 2 : 1)) {
        *known = {estimate, layout, index};
      }
    };
    const auto around = [&](const auto& sorted, const auto& value, auto visit) {
      const auto middle = std::lower_bound(sorted.begin(), sorted.end(), value);
      std::for_each(middle - std::min(kReach, middle - sorted.begin()),
                    middle + std::min(kReach, sorted.end() - middle), visit);
    };
    around(members_, last_place, [&](size_t index) {
      for (size_t layout = 0; layout < references[index].layouts.size(); ++layout)
        consider(index, layout);
    });
    around(by_key_, Keyed(search_key(sample), 0, 0), [&](const Keyed& keyed) {
      consider(std::get<1>(keyed), 0);
      consider(std::get<1>(keyed), std::get<2>(keyed));
    });
    std::sort(found.begin(), found.end(), [](const Candidate& a, const Candidate& b) {
      return std::tie(a.estimate, a.reference) < std::tie(b.estimate, b.reference);
    });
    return found;
  }

 private:
  /// A search key, a reference and a layout.
  using Keyed = std::tuple<double, size_t, size_t>;

  std::vector<size_t> members_;
  std::vector<Keyed> by_key_;
};

LOVELY_END_DETAIL
