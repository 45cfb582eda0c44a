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

#include "lovely/compare.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/judgement.hpp"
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
      const auto difference = values.name == kWeightsKey ? std::nullopt : difference_of(values);
      if (difference) add_departure(values.name, "it is " + *difference);
    }
    if (report_.first) return std::move(report_);
    if (!join_.unchecked.empty()) {
      report_.problem = "it cannot look into " + first_few(join_.unchecked, quoted_text) +
                        "; see the option ignore";
    } else if (!has_layer_) {
      report_.problem =
          report_.rows.empty() ? "the reference has no tensor to match" : "no layer was matched";
    }
    return std::move(report_);
  }

 private:
  using Status = Divergence::Status;

  void add_departure(const std::string& name, const std::string& cause) {
    report_.rows.push_back({name, Status::Departs});
    if (report_.first) return;
    report_.first = name;
    report_.hints.push_back(cause);
  }

  /// It holds the values of one pair at a time, since they may come from files.
  void add_pair(const NamedTensor& wanted, const at::Tensor& actual) {
    const Recorded& recorded = recorded_.emplace_back(recorded_from(wanted.name, wanted.tensor));
    const std::optional<Reference> reference =
        reference_of(recorded, open_values(wanted.tensor, true));
    if (!reference) return add_without_values(wanted, actual);
    const Opened opened = open_values(actual, true);
    const Divergence::Row& row = report_.rows.emplace_back(row_of(*reference, opened));
    if (report_.first) return;
    if (row.status == Status::Departs) return explain(row, *reference, actual, opened);
    report_.last_good = row.name;
    report_.could_hide = std::max(report_.could_hide, row.limit);
    has_layer_ |= recorded.role != Role::Input;
  }

  /// An empty or a nested tensor has no relative error, but `compare` can judge it.
  void add_without_values(const NamedTensor& wanted, const at::Tensor& actual) {
    if (!wanted.tensor.defined() && !actual.defined())
      return report_.not_compared.push_back({wanted.name, "both are undefined"});
    const Comparison result = compare(actual, wanted.tensor, {{}, {}, true, false});
    if (!result)
      add_departure(wanted.name, result.problem.empty() ? "its values differ" : result.problem);
  }

  Divergence::Row row_of(const Reference& reference, const Opened& opened) {
    Divergence::Row row{reference.name(), Status::Departs};
    row.limit = noise_.limits(reference, {epsilon_}).whole;
    if (!is_comparable(opened, reference)) return row;
    if (reference.role() != Role::Input) epsilon_ = std::max(epsilon_, opened.epsilon);
    const size_t layout = reference.best_layout(opened.sample).first;
    const bool is_meant = layout == 0 ? has_its_shape(opened, reference)
                                      : is_plainly_another_layout(opened.shape, reference, layout);
    const Judgement judged = Judging(noise_, reference, opened.values, {is_meant ? layout : 0},
                                     {std::max(epsilon_, opened.epsilon)})
                                 .result();
    put_judgement(row, judged);
    row.note = layout != 0 ? axes_text(reference, layout) : is_meant ? "" : "another shape";
    if (!is_meant) return row;
    if (judged.matches && judged.doubt.empty()) {
      row.status = Status::Matches;
      noise_.note_match(reference, judged.origin, judged.difference, std::nullopt);
      if (judged.difference.has_nan && report_.hints.empty())
        report_.hints.push_back("both sides have NaN from " + row.name + " on");
    } else if (!noise_.has_threshold() &&
               is_zero_but_for_rounding(judged, size_of_weight(reference.name()))) {
      row.status = Status::Matches;
      row.note = "zero but for rounding";
    }
    return row;
  }

  static bool is_comparable(const Opened& opened, const Reference& reference) {
    return opened.values.defined() && opened.values.numel() == reference.numel;
  }

  static bool has_its_shape(const Opened& opened, const Reference& reference) {
    return is_regrouping(opened.shape, reference.shape);
  }

  /// That of the weight beside a bias; 0 for any other name.
  double size_of_weight(std::string name) const {
    const size_t word = name.rfind("bias");
    if (word == std::string::npos) return 0;
    const auto weight = expected_by_name_.find(name.replace(word, 4, "weight"));
    if (weight == expected_by_name_.end()) return 0;
    const std::optional<Stats> stats =
        summary_in_operator(weight->second->tensor, report_.options, false).stats;
    return stats ? root_mean_square(*stats) : 0;
  }

  void explain(const Divergence::Row& row, const Reference& reference, const at::Tensor& actual,
               const Opened& opened) {
    report_.first = row.name;
    report_.is_input = reference.role() == Role::Input;
    report_.expected = reference.summary(report_.options);
    report_.actual = summary_in_operator(actual, report_.options, report_.options.show_histogram);
    const size_t layout =
        is_comparable(opened, reference) ? reference.best_layout(opened.sample).first : 0;
    if (is_comparable(opened, reference) && (layout != 0 || has_its_shape(opened, reference)))
      return add_value_hints(report_, row, opened.sample, reference, layout);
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

  Noise noise_;
  Join join_;
  std::map<std::string, const NamedTensor*> expected_by_name_;
  Divergence report_;
  std::deque<Recorded> recorded_;
  bool has_layer_ = false;
  /// That of the coarsest dtype in `actual` so far.
  double epsilon_ = 0;
};

LOVELY_END_DETAIL
