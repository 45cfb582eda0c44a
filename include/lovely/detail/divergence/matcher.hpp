// Keeps for each reference the closest output so far.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/index.hpp"
#include "lovely/detail/divergence/noise.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/divergence/weights.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/numeric/float_environment.hpp"

LOVELY_BEGIN_DETAIL

/// All that a run is judged by. It does not change once the run has begun.
struct Expectation {
  std::vector<Reference> references;
  std::vector<Weight> weights;
  std::vector<Skipped> skipped;
  DivergenceOptions options;
  Options printing;
};

class Matcher {
 public:
  Matcher(const Expectation& expectation, Record& record)
      : expectation_(expectation), record_(record) {
    record.closest.resize(expectation.references.size());
    for (size_t i = 0; i < expectation.references.size(); ++i) {
      const Reference& reference = expectation.references[i];
      if (!reference.repeats) classes_[reference.values.numel()].add(i, reference);
    }
    for (auto& entry : classes_) entry.second.finish();
    for (const Weight& weight : expectation.weights) weight_sizes_.insert(weight.numel);
  }

  /// `t` is that output of the record. Never throws.
  void examine(const at::Tensor& t, size_t index) {
    const Output output = [&] {
      const TracerLock lock(&record_);
      return record_.outputs[index];
    }();
    const auto size_class = classes_.find(output.numel);
    const bool may_be_weight = !output.is_computed && weight_sizes_.count(output.numel) > 0;
    if (output.is_reference || (size_class == classes_.end() && !may_be_weight)) return;
    const DefaultFloatEnvironment environment;
    try {
      Opened opened = open_values(t, false);
      if (!opened.values.defined()) cannot_read(opened.failure);
      if (opened.values.numel() != output.numel) cannot_read("it is a part of a batch, or packed");
      OutputSample sampled{t.sizes().vec(), std::move(opened.sample)};
      if (size_class != classes_.end() &&
          !match(opened.values, sampled.sample, index, output, size_class->second) &&
          output.original == index)
        sampled.summary =
            summary_in_operator(t, expectation_.printing, expectation_.printing.show_histogram);
      auto kept = std::make_shared<const OutputSample>(std::move(sampled));
      const TracerLock lock(&record_);
      record_.outputs[index].sampled = std::move(kept);
    } catch (const std::exception& error) {
      const TracerLock lock(&record_);
      if (record_.unread_outputs++ == 0) record_.unread_cause = cause_of(error);
    }
  }

 private:
  /// Each output is compared in full with this many references at most, which keeps the cost linear
  /// where a residual stream makes all of them alike.
  static constexpr size_t kMostCompared = 4;

  /// Returns whether the output clearly matches a reference.
  bool match(const at::Tensor& values, const Sample& sample, size_t index, const Output& output,
             const SizeClass& size_class) {
    const std::vector<Candidate> candidates =
        size_class.near(sample, last_place_, expectation_.references);
    if (candidates[0].estimate < kRelated) last_place_ = candidates[0].reference;
    std::vector<Candidate> promising;
    {
      const TracerLock lock(&record_);
      for (const Candidate& candidate : candidates) {
        std::optional<Pair>& closest = record_.closest[candidate.reference];
        if (!closest || (!closest->error && candidate.estimate < closest->estimate))
          closest = {index, candidate.layout, candidate.estimate};
        const bool is_near =
            candidate.estimate <= std::max(std::min(2 * candidates[0].estimate, kRelated),
                                           least_limit(candidate, output));
        if (is_near && promising.size() < kMostCompared &&
            may_be_closer(candidate, output, *closest))
          promising.push_back(candidate);
      }
    }
    bool is_clear = false;
    for (const Candidate& candidate : promising) {
      const double error =
          expectation_.references[candidate.reference].error(values, candidate.layout);
      is_clear |= error <= least_limit(candidate, output) && candidate.layout == 0;
      const TracerLock lock(&record_);
      Pair& closest = *record_.closest[candidate.reference];
      // The same values in the reference's own order are the better match.
      const double margin = closest.layout != 0 && candidate.layout == 0 ? 1.001 : 0.999;
      if (!closest.error || error <= *closest.error * margin)
        closest = {index, candidate.layout, candidate.estimate, error};
    }
    return is_clear;
  }

  double least_limit(const Candidate& candidate, const Output& output) const {
    return Noise(expectation_.options)
        .limit(expectation_.references[candidate.reference], output.epsilon, "");
  }

  bool may_be_closer(const Candidate& candidate, const Output& output, const Pair& closest) const {
    if (!closest.error || candidate.estimate < closest.estimate) return true;
    if (closest.layout != 0 && candidate.layout == 0)
      return candidate.estimate < 2 * closest.estimate + output.epsilon;
    // A sample can miss the few values that an operator has changed.
    return *closest.error > least_limit(candidate, output) &&
           candidate.estimate < 2 * *closest.error &&
           record_.outputs[closest.output].original != output.original;
  }

  const Expectation& expectation_;
  Record& record_;
  std::unordered_map<int64_t, SizeClass> classes_;
  std::unordered_set<int64_t> weight_sizes_;
  /// The reference that the run has come near last.
  std::atomic<size_t> last_place_{0};
};

LOVELY_END_DETAIL
