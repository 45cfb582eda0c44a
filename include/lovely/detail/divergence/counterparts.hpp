// Searches a record for the output that a reference without a match was meant to be.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/divergence/reference.hpp"

LOVELY_BEGIN_DETAIL

/// A stretch of the outputs of a record.
struct Span {
  size_t begin;
  size_t end;
};

class Counterparts {
 public:
  explicit Counterparts(const Record& record)
      : record_(record), is_taken_(record.outputs.size()), witnesses_(record.outputs.size()) {}

  /// A later match that was computed from an output, and so confirms it.
  struct Witness {
    size_t reference;
    size_t output;
  };

  /// Call it for each match, and then `find_witnesses`.
  void take(size_t output, size_t reference, bool can_confirm) {
    is_taken_[original(output)] = true;
    if (can_confirm) matches_.push_back({reference, output});
  }

  /// Gives each output the earliest match downstream of it.
  void find_witnesses() {
    std::vector<std::optional<Witness>> by_call(record_.calls.size());
    const auto offer = [](std::optional<Witness>& held, const std::optional<Witness>& other) {
      if (other && (!held || other->output < held->output)) held = other;
    };
    for (const Witness& match : matches_)
      offer(by_call[record_.outputs[original(match.output)].call], match);
    for (size_t i = record_.outputs.size(); i-- > 0;) {
      const size_t call = record_.outputs[i].call;
      offer(by_call[call], witnesses_[i]);
      if (i > 0 && record_.outputs[i - 1].call == call) continue;
      for (const size_t argument : record_.calls[call].arguments)
        offer(witnesses_[argument], by_call[call]);
    }
  }

  const std::optional<Witness>& witness(size_t output) const {
    return witnesses_[original(output)];
  }

  bool is_taken(size_t output) const { return is_taken_[original(output)]; }

  /// An output of the same size that was computed from this one, and leads to no match.
  std::optional<size_t> sequel(size_t output) const {
    const auto is_it = [&](size_t argument) { return original(argument) == original(output); };
    for (size_t i = output + 1; i < std::min(record_.outputs.size(), output + kFarthest); ++i) {
      const Output& later = record_.outputs[i];
      const std::vector<size_t>& arguments = record_.calls[later.call].arguments;
      if (later.is_computed && later.numel == record_.outputs[output].numel && !is_taken(i) &&
          !witness(i) && std::any_of(arguments.begin(), arguments.end(), is_it))
        return i;
    }
    return std::nullopt;
  }

  /// The outputs that have the reference's size, and match no other.
  std::vector<size_t> free_outputs(const Reference& reference, Span span) const {
    std::vector<size_t> found;
    for (size_t i = span.begin; i < std::min(span.end, span.begin + kFarthest); ++i) {
      const Output& output = record_.outputs[i];
      if (output.numel == reference.values.numel() && output.sampled && !is_taken_[output.original])
        found.push_back(i);
    }
    return found;
  }

  /// The free output whose values show that it belongs to the reference. `closest` is the one from
  /// the whole run.
  std::optional<Pair> related(const Reference& reference, const std::optional<Pair>& closest,
                              Span span, double limit) const {
    std::optional<Pair> best;
    double best_distance = kRelated;
    const auto consider = [&](const Pair& pair) {
      double distance = std::min(pair.estimate, pair.error.value_or(infinity()));
      if (const auto fit = telling_fit(sample(pair.output), reference, pair.layout, limit))
        distance = std::min(distance, fit->rest);
      const Summary* actual = summary(pair.output);
      if (actual != nullptr && has_same_values(*actual, reference, limit))
        distance = std::min(distance, 0.05);
      if (distance >= best_distance) return;
      best = pair;
      best_distance = distance;
    };
    if (closest && record_.outputs[closest->output].sampled &&
        !is_taken_[original(closest->output)])
      consider(*closest);
    for (const size_t output : free_outputs(reference, span)) {
      if (!best || original(best->output) != original(output)) consider(pair_of(reference, output));
    }
    return best;
  }

  /// Of outputs that are not related to the reference, the one with the most similar moments.
  std::optional<Pair> likeliest(const Reference& reference,
                                const std::vector<size_t>& outputs) const {
    const Stats& expected = *reference.summary.stats;
    const auto distance = [&](size_t output) {
      const Summary* actual = summary(output);
      if (actual == nullptr || !actual->stats) return infinity();
      if (has_nan(*actual->stats)) return 0.0;
      const double gap =
          magnitude(actual->stats->mean().value_or(0) - expected.mean().value_or(0)) +
          magnitude(root_mean_square(*actual->stats) - reference.size());
      return gap * (is_regrouping(actual->shape, reference.summary.shape) ? 1 : 4);
    };
    const auto best = std::min_element(outputs.begin(), outputs.end(), [&](size_t a, size_t b) {
      return distance(a) < distance(b);
    });
    return best == outputs.end() ? std::nullopt : std::optional(pair_of(reference, *best));
  }

  /// In the layout that the output's shape suggests.
  Pair pair_of(const Reference& reference, size_t output) const {
    const OutputSample& sampled = *record_.outputs[output].sampled;
    Pair pair{output, 0, reference.estimate(sampled.sample, 0)};
    const auto rest = [&](size_t layout) {
      return fit_line(sampled.sample, reference.layouts[layout].sample).value_or(Fit{0, 0, 1}).rest;
    };
    for (size_t layout = 1; layout < reference.layouts.size(); ++layout) {
      if (is_plainly_another_layout(sampled.shape, reference, layout) &&
          rest(layout) < rest(pair.layout) / 2)
        pair = {output, layout, reference.estimate(sampled.sample, layout)};
    }
    return pair;
  }

  const Sample& sample(size_t output) const { return record_.outputs[output].sampled->sample; }

  /// A view or a copy has that of its original. Null if none was made.
  const Summary* summary(size_t output) const {
    const auto& sampled = record_.outputs[original(output)].sampled;
    return sampled && sampled->summary ? &*sampled->summary : nullptr;
  }

  size_t original(size_t output) const { return record_.outputs[output].original; }

 private:
  /// A search ends after this many outputs, which keeps a report's cost linear.
  static constexpr size_t kFarthest = 1024;

  const Record& record_;
  std::vector<bool> is_taken_;
  std::vector<Witness> matches_;
  std::vector<std::optional<Witness>> witnesses_;
};

LOVELY_END_DETAIL
