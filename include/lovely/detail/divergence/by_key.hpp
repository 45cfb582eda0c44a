// Judges two collections whose keys say which tensors belong together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/conclude.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/matcher.hpp"
#include "lovely/detail/divergence/noise.hpp"
#include "lovely/detail/divergence/values.hpp"
#include "lovely/detail/format/prefixes.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

class KeyedVerdict {
 public:
  KeyedVerdict(const Contents& actual, const Standard& standard)
      : standard_(standard), noise_(standard.options) {
    for (const NamedTensor& named : actual.tensors) actual_.emplace(named.name, named.tensor);
    for (const Reference& reference : standard.references)
      expected_.emplace(reference.name, &reference);
  }

  Divergence report() {
    Divergence report;
    std::vector<const Reference*> references;
    for (const Reference& reference : standard_.references) {
      references.push_back(&reference);
      report.rows.push_back(row_of(reference));
    }
    // Only a later match excuses a missing tensor.
    for (auto row = report.rows.rbegin();
         row != report.rows.rend() && row->status == Status::NotSeen; ++row)
      row->status = Status::Departs;
    if (const std::optional<size_t> first = conclude(report, references))
      explain(report, report.rows[*first], *references[*first]);
    return report;
  }

 private:
  Divergence::Row row_of(const Reference& reference) {
    Divergence::Row row{reference.name};
    row.limit = noise_.limit(reference, epsilon_, "");
    const auto found = actual_.find(reference.name);
    if (found == actual_.end()) return row;
    row.status = Status::Departs;
    const Opened opened = open_values(found->second, true);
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
    if (word == std::string::npos || standard_.options.threshold) return false;
    const auto weight = expected_.find(std::string(bias.name).replace(word, 4, "weight"));
    constexpr double kNothing = 1e-4;
    return weight != expected_.end() && bias.size() < kNothing * weight->second->size() &&
           *row.error * bias.size() < std::max(row.limit, kNothing) * weight->second->size();
  }

  void explain(Divergence& report, const Divergence::Row& row, const Reference& reference) const {
    const auto found = actual_.find(reference.name);
    if (found == actual_.end()) {
      report.hints.push_back("actual has no tensor of this name" + prefix_hint());
      return;
    }
    report.actual = bare_summary(found->second, standard_.printing);
    const Opened opened = open_values(found->second, true);
    if (is_comparable(opened, reference) &&
        (layout_of(opened, reference) != 0 || has_its_shape(opened, reference)))
      return add_value_hints(report, row, opened.sample, reference, layout_of(opened, reference));
    report.hints.push_back(opened.values.defined() ? "the shapes differ"
                                                   : "actual is " + opened.failure);
  }

  std::string prefix_hint() const {
    std::vector<std::string> extra;
    std::vector<std::string> missing;
    for (const auto& entry : actual_) {
      if (expected_.count(entry.first) == 0) extra.push_back(entry.first);
    }
    for (const auto& entry : expected_) {
      if (actual_.count(entry.first) == 0) missing.push_back(entry.first);
    }
    const std::optional<PrefixPair> found = differing_prefixes(extra, missing);
    return found ? fmt::format("; its keys start with \"{}\" where those of expected have \"{}\"",
                               found->ours, found->theirs)
                 : "";
  }

  const Standard& standard_;
  std::map<std::string, at::Tensor> actual_;
  std::map<std::string, const Reference*> expected_;
  Noise noise_;
  /// That of the coarsest dtype in `actual` so far.
  double epsilon_ = 0;
};

LOVELY_END_DETAIL
