// Searches a run for the output that an entry without a match was meant to be.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/pass.hpp"

LOVELY_BEGIN_DETAIL

/// A stretch of the outputs of a run.
struct Span {
  size_t begin;
  size_t end;
};

/// Entries are given by their places in the pass, and outputs by their numbers.
class Suspects {
 public:
  Suspects(const Pass& pass, const Flow& flow, const Options& printing)
      : pass_(pass), flow_(flow), printing_(printing), witnesses_(flow.end() - flow.begin()) {
    std::vector<std::optional<size_t>> matched(witnesses_.size());
    for (size_t i = 0; i < pass.entries.size(); ++i) {
      if (pass.entries[i].is_evidence())
        matched[flow.original(*pass.entries[i].match->output) - flow.begin()] = i;
    }
    const auto time = [&](size_t entry) { return *pass.entries[entry].match->output; };
    for (size_t k = witnesses_.size(); k-- > 0;) {
      const std::optional<size_t> next = matched[k] ? matched[k] : witnesses_[k];
      for (const size_t id : flow[flow.begin() + k].arguments) {
        if (!next || !flow.has(id)) continue;
        std::optional<size_t>& held = witnesses_[id - flow.begin()];
        if (!held || time(*next) < time(*held)) held = next;
      }
    }
  }

  /// The earliest entry that matches, and was computed from the output.
  std::optional<size_t> witness(size_t id) const {
    return flow_.has(id) ? witnesses_[flow_.original(id) - flow_.begin()] : std::nullopt;
  }

  /// Where an output is added to a residual stream: the sum, and the term that it takes.
  struct Join {
    size_t sum;
    size_t term;
  };

  /// The first sum before `end` that takes the output, or a multiple of it.
  std::optional<Join> join_of(size_t id, size_t end) const {
    size_t term = id;
    const auto is_term = [&](size_t argument) {
      return flow_.has(argument) && flow_.original(argument) == flow_.original(term);
    };
    for (size_t next = id + 1; next < std::min(end, id + kFarthest); ++next) {
      const Output& output = flow_[next];
      if (output.numel != flow_[id].numel ||
          std::none_of(output.arguments.begin(), output.arguments.end(), is_term))
        continue;
      const std::string op = output.op();
      if (is_sum(op)) return Join{next, term};
      if (op.rfind("aten::mul", 0) == 0 || op.rfind("aten::div", 0) == 0) term = next;
    }
    return std::nullopt;
  }

  /// Whether a bias is added to the stream beside the join, so that the output may lack it.
  bool has_bias_beside(size_t id, Join join, size_t end) const {
    const auto is_bias = [&](size_t argument) {
      return flow_.has(argument) && flow_[argument].given != nullptr &&
             flow_[argument].numel == flow_[id].width;
    };
    const auto adds_bias = [&](size_t sum) {
      if (!flow_.has(sum) || flow_[sum].numel != flow_[id].numel) return false;
      const OutputList& terms = flow_[sum].arguments;
      return (flow_[sum].op() == "aten::add" || flow_[sum].op() == "aten::add_") &&
             std::any_of(terms.begin(), terms.end(), is_bias);
    };
    for (size_t later = join.sum + 1; later < std::min(end, join.sum + 8); ++later) {
      if (adds_bias(later)) return true;
    }
    const OutputList& terms = flow_[join.sum].arguments;
    return std::any_of(terms.begin(), terms.end(),
                       [&](size_t term) { return term != join.term && adds_bias(term); });
  }

  bool is_free(size_t id) const { return !flow_[flow_.original(id)].taken; }

  /// The outputs that have the entry's size, and match no other.
  std::vector<size_t> free_outputs(size_t i, Span span) const {
    std::vector<size_t> found;
    for (size_t id = span.begin; id < std::min(span.end, span.begin + kFarthest); ++id) {
      if (flow_[id].numel == reference(i).numel && flow_[id].seen && is_free(id))
        found.push_back(id);
    }
    return found;
  }

  /// Those that could be the layer, though their values do not show it.
  std::vector<size_t> of_its_kind(size_t i, Span span) const {
    std::vector<size_t> found = free_outputs(i, span);
    const auto is_unlike = [&](size_t id) {
      return !flow_[id].is_computed || !has_its_kind(i, id);
    };
    found.erase(std::remove_if(found.begin(), found.end(), is_unlike), found.end());
    return found;
  }

  /// The free output whose values or module show that it belongs to the entry.
  std::optional<Counterpart> related(size_t i, Span span) const {
    const std::optional<Counterpart>& nearest = pass_.entries[i].closest_miss();
    std::optional<Counterpart> best;
    if (nearest && is_free(*nearest->output)) best = nearest;
    if (best && (best->is_own_call || best->place.count > 0 || best->error() < kRelated / 2))
      return best;
    double least = best ? distance(i, *best) : kRelated;
    for (const size_t id : free_outputs(i, span)) {
      if (best && flow_.original(*best->output) == flow_.original(id)) continue;
      const Counterpart other = beside(i, id);
      const double gap = distance(i, other);
      if (gap < least) best = other;
      least = std::min(least, gap);
    }
    return best;
  }

  /// The tensor that the port took in place of that input.
  std::optional<Counterpart> given_for(size_t i, Span span) const {
    const std::optional<Counterpart>& nearest = pass_.entries[i].nearest;
    if (nearest && flow_.has(*nearest->output) && !flow_[*nearest->output].is_input &&
        nearest->place.count == 0)
      return nearest;
    std::optional<Counterpart> given;
    for (size_t id = span.begin; id < std::min(span.end, span.begin + kFarthest); ++id) {
      const Output& output = flow_[id];
      for (const size_t argument : output.arguments) {
        if (!flow_.has(argument) || output.is_view) continue;
        const Output& taken = flow_[argument];
        if (!taken.seen || taken.numel != reference(i).numel ||
            flow_[flow_.original(argument)].is_input || !has_its_kind(i, argument))
          continue;
        const Counterpart other = beside(i, argument);
        // An embedding takes the tokens, wherever they come from.
        if (output.call && output.call->op->role.is_embedding) return other;
        if (!given && taken.given != nullptr &&
            (distance(i, other) < kRelated || is_regrouping(taken.seen->shape, reference(i).shape)))
          given = other;
      }
    }
    return given;
  }

  /// Another output of the call that gave the entry's match, which nothing has used.
  std::optional<Counterpart> rival_of(const Entry& entry) const {
    if (!entry.match->output) return std::nullopt;
    const size_t own = flow_.original(*entry.match->output);
    const Flow::Anchors anchors = flow_.anchors(own);
    size_t begin = std::max(pass_.begin, flow_.begin());
    // Logits that were recorded for the last token alone have no part in the earlier chunks.
    if (const Entry* first = pass_.first_match ? &pass_.entries[*pass_.first_match] : nullptr;
        first != nullptr && !first->covered.empty() && entry.covered.empty())
      begin = *first->match->output;
    for (size_t id = begin; id < own && !anchors.empty(); ++id) {
      const Output& output = flow_[id];
      if (!output.call || output.call->op != flow_[own].call->op || !output.is_computed ||
          output.is_view || !output.seen || output.width != flow_[own].width || !is_free(id) ||
          witness(id) || !share_an_anchor(anchors, flow_.anchors(id)))
        continue;
      if (output.numel != entry.reference.numel) return Counterpart{id, output.call, output.seen};
      return beside(static_cast<size_t>(&entry - pass_.entries.data()), id);
    }
    return std::nullopt;
  }

  /// Whether an entry that has matched for some tokens was computed wrongly for others: by the same
  /// call, or in the tensor that its match was cut from.
  bool has_missed_tokens(const Entry& entry) const {
    if (!entry.is_uncovered(entry.missed) || !is_free(*entry.missed->output)) return false;
    const size_t missed = flow_.original(*entry.missed->output);
    const Output& match = flow_[flow_.original(*entry.match->output)];
    const bool is_cut = match.call && (match.is_view || match.call->op->role.only_moves) &&
                        !match.arguments.empty() && flow_.has(match.arguments[0]) &&
                        flow_.original(match.arguments[0]) == missed;
    return is_cut || share_an_anchor(flow_.anchors(missed), flow_.anchors(*entry.match->output));
  }

  /// Of outputs that are not related to the entry, the one with the most similar moments.
  std::optional<Counterpart> likeliest(size_t i, const std::vector<size_t>& outputs) const {
    if (outputs.empty()) return std::nullopt;
    const Stats expected = summary(i).stats.value_or(Stats());
    const auto gap = [&](size_t id) {
      const Summary* actual = summary_of_output(id);
      if (actual == nullptr || !actual->stats) return infinity();
      if (has_nan(*actual->stats)) return 0.0;
      return (magnitude(actual->stats->mean().value_or(0) - expected.mean().value_or(0)) +
              magnitude(root_mean_square(*actual->stats) - root_mean_square(expected))) *
             (is_regrouping(actual->shape, reference(i).shape) ? 1 : 4);
    };
    return beside(i, *std::min_element(outputs.begin(), outputs.end(),
                                       [&](size_t a, size_t b) { return gap(a) < gap(b); }));
  }

  bool fits_far_better(size_t i, const Counterpart& other) const {
    return !other.is_own_call && reference(i).numel == flow_[*other.output].numel &&
           2 * beside(i, *other.output).estimate < other.estimate;
  }

  /// In the layout that the output's shape suggests.
  Counterpart beside(size_t i, size_t id) const {
    const Reference& wanted = reference(i);
    const Sighting& seen = *flow_[id].seen;
    const auto rest = [&](size_t layout) {
      return fit_line(seen.sample, wanted.layouts[layout].sample).value_or(Fit{0, 0, 1}).rest;
    };
    size_t best = wanted.best_layout(seen.sample).first;
    for (size_t layout = 1; layout < wanted.layouts.size(); ++layout) {
      if (is_plainly_another_layout(seen.shape, wanted, layout) && rest(layout) < rest(best) / 2)
        best = layout;
    }
    return {id, flow_[id].call, flow_[id].seen, {best}, wanted.estimate(seen.sample, best)};
  }

  /// A view or a copy has that of its original. Null if none was made.
  const Summary* summary_of_output(size_t id) const {
    if (!flow_.has(id)) return nullptr;
    for (const size_t each : {id, flow_.original(id)}) {
      if (flow_[each].seen && flow_[each].seen->summary) return &*flow_[each].seen->summary;
    }
    return nullptr;
  }

 private:
  /// A search ends after this many outputs, which keeps a report's cost linear.
  static constexpr size_t kFarthest = 1024;

  const Reference& reference(size_t i) const { return pass_.entries[i].reference; }

  bool has_its_kind(size_t i, size_t id) const {
    return (flow_[id].own_epsilon == 0) == (reference(i).epsilon == 0);
  }

  const Summary& summary(size_t i) const {
    if (!summary_ || summary_->first != i) summary_ = {i, reference(i).summary(printing_)};
    return summary_->second;
  }

  /// A scaled or a shuffled copy of the entry is near it too.
  double distance(size_t i, const Counterpart& other) const {
    const double limit = 16 * std::max(flow_[*other.output].epsilon, reference(i).epsilon);
    double gap = std::min(other.estimate, other.error());
    if (const auto fit = telling_fit(other.seen->sample, reference(i), other.place.layout, limit))
      gap = std::min(gap, fit->rest);
    const Summary* actual = summary_of_output(*other.output);
    return actual != nullptr && gap > 0.05 && has_same_values(*actual, summary(i), limit) ? 0.05
                                                                                          : gap;
  }

  const Pass& pass_;
  const Flow& flow_;
  const Options& printing_;
  std::vector<std::optional<size_t>> witnesses_;
  /// That of the entry that was asked about last.
  mutable std::optional<std::pair<size_t, Summary>> summary_;
};

LOVELY_END_DETAIL
