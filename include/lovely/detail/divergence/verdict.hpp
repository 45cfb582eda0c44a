// Judges a traced run.
//
// Note [Not seen, or wrong]
// A reference without a match was either never made, as inside a fused operator, or made wrongly.
// Later matches alone do not tell which, because they may lie on another branch, or in a residual
// stream whose noise covers the error. So the reference departs if the run has an output that it
// could be, and no match that was computed from that output is exact enough to confirm it. After
// the last match nothing can confirm it, and only a sign of fusing moves the blame to a later
// layer. What the model returns cannot be fused away, so nothing confirms that either.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/conclude.hpp"
#include "lovely/detail/divergence/counterparts.hpp"
#include "lovely/detail/divergence/explain.hpp"
#include "lovely/detail/divergence/matcher.hpp"
#include "lovely/detail/divergence/noise.hpp"
#include "lovely/detail/divergence/order.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

class Verdict {
 public:
  Verdict(const Expectation& expectation, const Record& record)
      : expectation_(expectation), record_(record), counterparts_(record) {
    const std::optional<std::vector<size_t>> reordered = order_of_run(expectation, record);
    is_reordered_ = reordered.has_value();
    for (size_t i = 0; i < expectation.references.size(); ++i) {
      const size_t index = reordered ? (*reordered)[i] : i;
      const Reference& reference = expectation.references[index];
      entries_.push_back(
          {&reference, record.closest[reference.repeats.value_or(index)], {reference.name}});
    }
    find_matches();
    find_lost_results();
    find_departure();
  }

  Divergence report() const {
    Divergence report;
    std::vector<const Reference*> references;
    for (const Entry& entry : entries_) {
      references.push_back(entry.reference);
      Divergence::Row& row = report.rows.emplace_back(entry.row);
      if (!entry.pair || row.status == Status::NotSeen) continue;
      row.error = entry.pair->error.value_or(entry.pair->estimate);
      row.is_estimate = !entry.pair->error;
      row.op = record_.op_of(entry.pair->output);
      if (entry.pair->layout != 0 && row.error < kRelated)
        row.note = axes_text(*entry.reference, entry.pair->layout);
    }
    if (const std::optional<size_t> first = conclude(report, references)) {
      const Entry& entry = entries_[*first];
      explain(report, *first, {*entry.reference, entry.pair, is_related_, span_of(*first).begin},
              counterparts_, expectation_, record_);
    } else {
      add_doubts(report.hints);
    }
    if (is_reordered_)
      report.hints.emplace_back(
          "the reference is sorted by name, so it was judged in the order of the run");
    return report;
  }

 private:
  struct Entry {
    const Reference* reference;
    std::optional<Pair> pair;
    Divergence::Row row;
    /// The outputs of the nearest matching layers before and after it.
    std::optional<size_t> before = std::nullopt;
    std::optional<size_t> after = std::nullopt;
    /// No layer matches from here to a result of the model, which does not match either.
    bool leads_to_lost_result = false;
    /// It has no match, and a later one has confirmed an output that it could be.
    bool is_excused = false;
    /// It matches well enough to confirm what it was computed from.
    bool is_steady = false;

    bool matches() const { return row.status == Status::Matches; }
    bool is_own_layer() const { return !reference->is_input() && !reference->repeats; }
    /// Zeros match any zeros, and so show nothing about the run.
    bool is_evidence() const { return matches() && is_own_layer() && !reference->is_constant(); }
  };

  /// What could be wrong with a run that passes.
  void add_doubts(std::vector<std::string>& hints) const {
    constexpr int kMostDoubted = 8;
    int doubted = 0;
    for (const Entry& entry : entries_) {
      if (entry.is_excused && ++doubted <= kMostDoubted)
        add_weight_hints(hints, entry.row.name, expectation_.weights, record_);
      if (!entry.reference->is_output() || !entry.matches() || ++doubted > 2 * kMostDoubted)
        continue;
      if (const std::optional<size_t> sequel = counterparts_.sequel(entry.pair->output))
        hints.push_back("the run goes on from " + entry.row.name + " with " +
                        record_.op_of(*sequel) + ": does the port return that instead?");
    }
  }

  void find_matches() {
    Noise noise(expectation_.options);
    double epsilon = 0;
    std::optional<size_t> before;
    for (size_t i = 0; i < entries_.size(); ++i) {
      Entry& entry = entries_[i];
      const std::optional<Pair>& pair = entry.pair;
      entry.before = before;
      entry.row.limit = pair ? noise.limit(*entry.reference, record_.outputs[pair->output].epsilon,
                                           record_.op_of(pair->output))
                             : noise.limit(*entry.reference, epsilon, "");
      if (!pair || !pair->error || *pair->error > entry.row.limit ||
          !record_.outputs[pair->output].sampled)
        continue;
      entry.row.status = Status::Matches;
      epsilon = record_.outputs[pair->output].epsilon;
      entry.is_steady = *pair->error <= noise.confirming_limit(*entry.reference, epsilon,
                                                               record_.op_of(pair->output));
      noise.note_match(*entry.reference, *pair->error);
      counterparts_.take(pair->output, i, entry.is_evidence());
      if (entry.is_evidence()) before = pair->output;
    }
    counterparts_.find_witnesses();
    std::optional<size_t> after;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      entry->after = after;
      if (entry->is_evidence()) after = entry->pair->output;
    }
  }

  void find_lost_results() {
    std::set<const Reference*> results;
    for (const Reference& reference : expectation_.references) {
      if (reference.is_output())
        results.insert(reference.repeats ? &expectation_.references[*reference.repeats]
                                         : &reference);
    }
    bool is_lost = false;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (entry->is_evidence()) is_lost = false;
      is_lost |= entry->is_own_layer() && !entry->matches() && results.count(entry->reference) > 0;
      entry->leads_to_lost_result = is_lost;
    }
  }

  Span span_of(size_t i) const {
    const Entry& entry = entries_[i];
    const size_t begin = entry.before ? *entry.before + 1 : 0;
    // An input can be first used anywhere, and a port may compute its results in another order.
    if (entry.reference->is_input() || !entry.after || entry.leads_to_lost_result)
      return {begin, record_.outputs.size()};
    return {begin, std::max(begin, *entry.after)};
  }

  std::optional<Pair> related_to(size_t i) const {
    return counterparts_.related(*entries_[i].reference, entries_[i].pair, span_of(i),
                                 entries_[i].row.limit);
  }

  void find_departure() {
    std::set<Axes> usual_orders;
    size_t i = 0;
    for (; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (entry.reference->repeats) continue;
      if (entry.matches()) {
        if (is_wrongly_permuted(entry, usual_orders)) break;
      } else if (entry.reference->is_input()) {
        if (input_departs(i)) break;
      } else if (!entry.leads_to_lost_result && (entry.after || ends_well(i)) && !spreads_from(i)) {
        if (departs_among_matches(i)) break;
      } else {
        i = first_of_the_rest(i);
        break;
      }
    }
    for (const size_t first = i; i < entries_.size(); ++i) {
      Entry& entry = entries_[i];
      if (i == first || (!entry.matches() && entry.pair && !entry.reference->is_input()))
        entry.row.status = Status::Departs;
    }
  }

  bool is_wrongly_permuted(const Entry& entry, std::set<Axes>& usual_orders) const {
    const Pair& pair = *entry.pair;
    if (pair.layout == 0) return false;
    const bool is_usual = !usual_orders.insert(entry.reference->layouts[pair.layout].axes).second;
    return !is_usual && !counterparts_.witness(pair.output) &&
           !is_plainly_another_layout(record_.outputs[pair.output].sampled->shape, *entry.reference,
                                      pair.layout);
  }

  bool blame(size_t i, const std::optional<Pair>& pair, bool is_related) {
    entries_[i].pair = pair;
    is_related_ = is_related;
    return true;
  }

  /// Free outputs that could be the reference, though their values do not show it.
  std::vector<size_t> suspects(size_t i, Span span) const {
    const Reference& reference = *entries_[i].reference;
    std::vector<size_t> found = counterparts_.free_outputs(reference, span);
    const auto is_unlike = [&](size_t index) {
      const Output& output = record_.outputs[index];
      const bool is_in_role = reference.is_input()
                                  ? is_regrouping(output.sampled->shape, reference.summary.shape)
                                  : output.is_computed;
      return !is_in_role || (output.own_epsilon == 0) != (reference.epsilon == 0);
    };
    found.erase(std::remove_if(found.begin(), found.end(), is_unlike), found.end());
    return found;
  }

  bool is_confirmed(size_t i, const Pair& pair) const {
    const auto& witness = counterparts_.witness(pair.output);
    if (!witness) return false;
    const Entry& later = entries_[witness->reference];
    const Reference& reference = *entries_[i].reference;
    const double error = pair.error.value_or(pair.estimate);
    if (3 * *later.pair->error > error || !later.is_steady) return false;
    // A sum passes an error on at its full size, so its own must be clearly smaller.
    const bool is_sum =
        later.reference->values.numel() == reference.values.numel() &&
        record_.op_of(counterparts_.original(witness->output)).rfind("aten::add", 0) == 0;
    return !is_sum || 2 * *later.pair->error * later.reference->size() < error * reference.size();
  }

  /// An input that the port does not use is only not seen.
  bool input_departs(size_t i) {
    const std::optional<Pair> related = related_to(i);
    const auto is_given = [&](size_t output) {
      return record_.is_given(counterparts_.original(output));
    };
    if (related && (!counterparts_.witness(related->output) ||
                    (is_given(related->output) && related->estimate < kRelated)))
      return blame(i, related, true);
    for (const size_t output : suspects(i, span_of(i))) {
      if (!counterparts_.witness(output) && (is_given(output) || !entries_[i].after))
        return blame(i, counterparts_.pair_of(*entries_[i].reference, output), false);
    }
    const bool has_any_match = std::any_of(entries_.begin(), entries_.end(),
                                           [](const Entry& entry) { return entry.matches(); });
    return !has_any_match && blame(i, std::nullopt, false);
  }

  bool departs_among_matches(size_t i) {
    if (const std::optional<Pair> related = related_to(i); related && !is_confirmed(i, *related))
      return blame(i, related, true);
    std::vector<size_t> doubted;
    for (const size_t output : suspects(i, span_of(i))) {
      if (!is_confirmed(i, counterparts_.pair_of(*entries_[i].reference, output)))
        doubted.push_back(output);
      entries_[i].is_excused = true;
    }
    return !doubted.empty() &&
           blame(i, counterparts_.likeliest(*entries_[i].reference, doubted), false);
  }

  /// Whether the model's last output repeats a match, and no unmatched tensor from here on is
  /// passed on by a module. Those are then side results, such as the weights of an attention.
  bool ends_well(size_t first) {
    if (!ends_well_) {
      const auto is_passed_on = [&](const Entry& entry) {
        return entry.reference->repeats && !entry.matches();
      };
      const Entry& last = entries_.back();
      ends_well_ = last.matches() && last.reference->repeats &&
                   last.pair->output == entries_[first].before &&
                   std::none_of(entries_.begin() + static_cast<ptrdiff_t>(first), entries_.end(),
                                is_passed_on);
    }
    return *ends_well_;
  }

  /// The next few layers, up to one that matches.
  std::vector<size_t> unmatched_from(size_t first) const {
    std::vector<size_t> layers;
    for (size_t i = first; i < entries_.size() && layers.size() < 8 && !entries_[i].is_evidence();
         ++i) {
      if (entries_[i].is_own_layer() && !entries_[i].matches()) layers.push_back(i);
    }
    return layers;
  }

  /// Whether two layers before the next match each have a wrong output of their own. That is an
  /// error on its way through the model, even if it fades later.
  bool spreads_from(size_t first) const {
    std::set<size_t> outputs;
    for (const size_t i : unmatched_from(first)) {
      const std::optional<Pair>& pair = entries_[i].pair;
      if (pair && pair->error.value_or(pair->estimate) < kRelated &&
          !counterparts_.is_taken(pair->output))
        outputs.insert(counterparts_.original(pair->output));
    }
    return outputs.size() > 1;
  }

  /// No match confirms the layers from `first` on. Returns the one to blame.
  size_t first_of_the_rest(size_t first) {
    const std::vector<size_t> layers = unmatched_from(first);
    Span span = span_of(first);
    for (size_t k = 0; k < layers.size(); ++k) {
      const std::optional<Pair> related = related_to(layers[k]);
      if (!related || (k + 1 < layers.size() && fits_far_better(layers[k + 1], *related))) continue;
      // A residual block's own input can resemble its output more than a wrong output does.
      if (k > 0 && counterparts_.original(related->output) < span.begin) continue;
      span.end = std::max(span.begin, counterparts_.original(related->output));
      if (!std::all_of(layers.begin(), layers.begin() + static_cast<ptrdiff_t>(k),
                       [&](size_t i) { return seems_fused(i, span); }))
        break;
      blame(layers[k], related, true);
      return layers[k];
    }
    const std::optional<Pair> related = related_to(first);
    span.end = std::min(span.end, span.begin + 64);
    std::vector<size_t> found = suspects(first, span);
    if (found.empty() && entries_[first].reference->is_output()) {
      // The port may have computed this result before its last match.
      for (const size_t output :
           suspects(first, {span.begin - std::min<size_t>(span.begin, 1000), span.begin})) {
        if (!counterparts_.witness(output)) found.push_back(output);
      }
    }
    blame(first, related ? related : counterparts_.likeliest(*entries_[first].reference, found),
          related.has_value());
    return first;
  }

  bool fits_far_better(size_t i, const Pair& pair) const {
    const Reference& other = *entries_[i].reference;
    return other.values.numel() == record_.outputs[pair.output].numel &&
           2 * counterparts_.pair_of(other, pair.output).estimate < pair.estimate;
  }

  /// A layer that was left out has no output either, but it resembles its own input.
  bool seems_fused(size_t i, Span span) const {
    const Entry& entry = entries_[i];
    if (!suspects(i, span).empty()) return false;
    if (!entry.before || record_.outputs[*entry.before].numel != entry.reference->values.numel())
      return true;
    const size_t layout = counterparts_.pair_of(*entry.reference, *entry.before).layout;
    const std::optional<Fit> fit =
        fit_line(counterparts_.sample(*entry.before), entry.reference->layouts[layout].sample);
    return fit && fit->rest > 0.8;
  }

  const Expectation& expectation_;
  const Record& record_;
  Counterparts counterparts_;
  std::vector<Entry> entries_;
  bool is_reordered_ = false;
  /// The values of the departing reference's counterpart show that it is that.
  bool is_related_ = true;
  std::optional<bool> ends_well_;
};

LOVELY_END_DETAIL
