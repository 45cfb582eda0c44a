// Judges two collections whose keys say which tensors belong together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/conclude.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/noise.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/join.hpp"
#include "lovely/detail/walk/value_difference.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

class KeyedVerdict {
 public:
  KeyedVerdict(const Contents& actual, const Contents& expected, const DivergenceOptions& options,
               Options printing)
      : expected_(expected),
        options_(options),
        noise_(options),
        join_(join_by_key(actual, expected,
                          {options.ignore_missing, options.ignore_extra, options.ignore})) {
    report_.options = std::move(printing);
    report_.not_compared = join_.not_compared;
    for (const NamedTensor& named : expected.tensors) expected_by_name_.emplace(named.name, &named);
  }

  Divergence report() && {
    const std::set<std::string> missing(join_.missing.begin(), join_.missing.end());
    auto pair = join_.tensors.begin();
    for (const NamedTensor& wanted : expected_.tensors) {
      if (pair != join_.tensors.end() && pair->expected == &wanted) {
        if (const auto numbers = as_optimizer_numbers(*pair)) {
          join_.values.push_back(*numbers);
        } else {
          add_pair(wanted, pair->actual->tensor);
        }
        ++pair;
      } else if (missing.count(wanted.name) > 0) {
        add_departure(wanted.name, "actual has no tensor of this name" + prefix_hint());
      }
    }
    // What is left of the missing names are no tensors.
    for (const std::string& name : join_.missing) {
      if (expected_by_name_.count(name) == 0) add_departure(name, "actual lacks it");
    }
    for (const std::string& name : join_.extra) add_departure(name, "only actual has it");
    for (const Join::ValuePair& values : join_.values) {
      // A recording's samples of the weights differ whenever the weights do by rounding.
      const auto difference =
          values.name == "lovely.weights" ? std::nullopt : difference_of(values);
      if (difference) add_departure(values.name, "it is " + *difference);
    }
    std::vector<const Reference*> references;
    for (const Reference& reference : references_) references.push_back(&reference);
    if (conclude(report_, references)) {
      if (!report_.expected->stats) report_.expected.reset();
    } else if (!join_.unchecked.empty()) {
      report_.problem = "it cannot look into " + first_few(join_.unchecked, quoted_text) +
                        "; see the option ignore";
    }
    return std::move(report_);
  }

 private:
  void add_departure(const std::string& name, const std::string& cause) {
    if (!std::exchange(has_departed_, true)) report_.hints.push_back(cause);
    report_.rows.push_back({name, Status::Departs});
    references_.push_back({name, {}, {}});
  }

  /// It holds the values of one pair at a time, since they may come from files.
  void add_pair(const NamedTensor& wanted, const at::Tensor& actual) {
    std::vector<Skipped> no_values;
    std::optional<Reference> reference = reference_of(wanted, report_.options, no_values);
    if (!reference) return add_without_values(wanted, actual);
    const Divergence::Row& row = report_.rows.emplace_back(row_of(*reference, actual));
    if (row.status == Status::Departs && !std::exchange(has_departed_, true))
      explain(row, *reference, actual);
    reference->values.reset();
    references_.push_back(std::move(*reference));
  }

  /// An empty or a nested tensor has no relative error, but `compare` can judge it.
  void add_without_values(const NamedTensor& wanted, const at::Tensor& actual) {
    if (!wanted.tensor.defined() && !actual.defined())
      return report_.not_compared.push_back({wanted.name, "both are undefined"});
    const Comparison result = compare(actual, wanted.tensor, {{}, {}, true, false});
    if (!result)
      add_departure(wanted.name, result.problem.empty() ? "its values differ" : result.problem);
  }

  Divergence::Row row_of(const Reference& reference, const at::Tensor& actual) {
    Divergence::Row row{reference.name, Status::Departs};
    row.limit = noise_.limit(reference, epsilon_, "");
    const Opened opened = open_values(actual, true);
    if (!is_comparable(opened, reference)) return row;
    if (!reference.is_input()) epsilon_ = std::max(epsilon_, opened.epsilon);
    row.limit = noise_.limit(reference, std::max(epsilon_, opened.epsilon), "");
    const size_t layout = layout_of(opened, reference);
    row.error = reference.error(opened.values, layout);
    if (layout != 0) row.note = axes_text(reference, layout);
    if (layout != 0 && !is_plainly_another_layout(opened.values.sizes().vec(), reference, layout)) {
      row.error = reference.error(opened.values, 0);
    } else if (layout == 0 && !has_its_shape(opened, reference)) {
      row.note = "another shape";
    } else if (row.error <= row.limit) {
      row.status = Status::Matches;
      noise_.note_match(reference, *row.error);
    } else if (is_zero_but_for_rounding(reference, row)) {
      row.status = Status::Matches;
      row.note = "zero but for rounding";
    }
    return row;
  }

  static bool is_comparable(const Opened& opened, const Reference& reference) {
    return opened.values.defined() && opened.values.numel() == reference.values.numel();
  }

  static bool has_its_shape(const Opened& opened, const Reference& reference) {
    return is_regrouping(opened.values.sizes().vec(), reference.values.sizes().vec());
  }

  static size_t layout_of(const Opened& opened, const Reference& reference) {
    size_t best = 0;
    for (size_t layout = 1; layout < reference.layouts.size(); ++layout) {
      const double estimate = reference.estimate(opened.sample, layout);
      if (estimate < kRelated && 2 * estimate < reference.estimate(opened.sample, best))
        best = layout;
    }
    return best;
  }

  /// The gradient of a bias before a norm, or of an attention's keys, is nothing but rounding.
  bool is_zero_but_for_rounding(const Reference& bias, const Divergence::Row& row) const {
    const size_t word = bias.name.rfind("bias");
    if (word == std::string::npos || options_.threshold) return false;
    const auto weight = expected_by_name_.find(std::string(bias.name).replace(word, 4, "weight"));
    if (weight == expected_by_name_.end()) return false;
    const std::optional<Stats> stats =
        summary_in_operator(weight->second->tensor, report_.options, report_.options.show_histogram)
            .stats;
    const double size = stats ? root_mean_square(*stats) : 0;
    constexpr double kNothing = 1e-4;
    return bias.size() < kNothing * size &&
           *row.error * bias.size() < std::max(row.limit, kNothing) * size;
  }

  void explain(const Divergence::Row& row, const Reference& reference, const at::Tensor& actual) {
    report_.actual = summary_in_operator(actual, report_.options, report_.options.show_histogram);
    const Opened opened = open_values(actual, true);
    if (is_comparable(opened, reference) &&
        (layout_of(opened, reference) != 0 || has_its_shape(opened, reference)))
      return add_value_hints(report_, row, opened.sample, reference, layout_of(opened, reference));
    report_.hints.push_back(opened.values.defined() ? "the shapes differ"
                                                    : "actual is " + opened.failure);
  }

  std::string prefix_hint() const {
    const std::optional<PrefixPair>& found = join_.prefixes;
    return found ? fmt::format("; its keys start with \"{}\" where those of expected have \"{}\"",
                               found->ours, found->theirs)
                 : "";
  }

  const Contents& expected_;
  const DivergenceOptions& options_;
  Noise noise_;
  Join join_;
  std::map<std::string, const NamedTensor*> expected_by_name_;
  Divergence report_;
  /// One for each row, without its values.
  std::deque<Reference> references_;
  bool has_departed_ = false;
  /// That of the coarsest dtype in `actual` so far.
  double epsilon_ = 0;
};

LOVELY_END_DETAIL
