// Restores the order of a reference that a map or a file has sorted by name.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/matcher.hpp"
#include "lovely/detail/divergence/record.hpp"

LOVELY_BEGIN_DETAIL

/// Empty unless the layers are sorted by name, and the run made them in another order. Then the
/// inputs come first, and the layers that are not related to any output last.
inline std::optional<std::vector<size_t>> order_of_run(const Expectation& expectation,
                                                       const Record& record) {
  const std::vector<Reference>& references = expectation.references;
  const auto by_name = [](const Reference& a, const Reference& b) { return a.name < b.name; };
  if (!std::is_sorted(references.begin(), references.end(), by_name)) return std::nullopt;
  std::vector<size_t> times;
  std::vector<size_t> known_times;
  for (size_t i = 0; i < references.size(); ++i) {
    const std::optional<Pair>& closest = record.closest[references[i].repeats.value_or(i)];
    const bool is_related = closest && closest->error && closest->estimate < kRelated;
    times.push_back(references[i].is_input() ? 0 : is_related ? closest->output + 1 : SIZE_MAX);
    // Only a match tells a time for certain: a wrong layer may be closest to any earlier output.
    if (references[i].is_input() ||
        (is_related && !references[i].repeats &&
         *closest->error <= Noise(expectation.options)
                                .limit(references[i], record.outputs[closest->output].epsilon, "")))
      known_times.push_back(times.back());
  }
  if (std::is_sorted(known_times.begin(), known_times.end())) return std::nullopt;
  std::vector<size_t> order(references.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return times[a] < times[b]; });
  return order;
}

LOVELY_END_DETAIL
