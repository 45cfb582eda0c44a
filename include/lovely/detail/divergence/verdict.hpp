// Judges one pass, once the run has left it.
//
// Note [Not seen, or wrong]
// A layer without a match was either never made, as inside a fused operator, or made wrongly. Later
// matches alone do not tell which, because they may lie on another branch, or in a residual stream
// whose noise covers the error. So the layer departs if the run has an output that it could be, and
// no match that was computed from that output is exact enough to confirm it. What the model returns
// cannot be fused away, so nothing confirms that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/mask_check.hpp"
#include "lovely/detail/divergence/pass.hpp"
#include "lovely/detail/divergence/suspects.hpp"

LOVELY_BEGIN_DETAIL

/// The first entry of a pass that departs.
struct Departure {
  size_t entry;
  std::optional<Counterpart> counterpart;
  /// Its values or its module show that it is the counterpart. Else it is a guess.
  bool is_certain = true;
  std::string hint = {};
};

class Verdict {
 public:
  Verdict(const Pass& pass, const Flow& flow, bool is_sorted, const Options& printing)
      : pass_(pass), flow_(flow), suspects_(pass, flow, printing), items_(pass.entries.size()) {
    order_.resize(items_.size());
    std::iota(order_.begin(), order_.end(), 0);
    find_gaps();
    for (size_t i = 0; i < items_.size(); ++i) {
      const Entry& entry = pass.entries[i];
      if (entry.is_done() && entry.is_layer() &&
          (entry.is_result || !entry.covered.empty() || pass.first_match == i))
        items_[i].rival = suspects_.rival_of(entry);
      items_[i].matches = entry.repeats ? items_[*entry.repeats].matches
                                        : entry.is_done() && !items_[i].rival && !items_[i].has_gap;
      is_narrow_ |=
          entry.match && entry.is_layer() && is_narrow(entry.match->judgement->origin.epsilon);
      has_outputs_ |= entry.role() == Role::Output;
      has_lost_result_ |= entry.is_result && !items_[i].matches;
    }
    if (is_sorted) take_order_of_run();
    find_neighbours();
    find_departure();
  }

  /// The first match whose replay is wrong departs, though noise hides that in its own values.
  void judge_replays() {
    const auto& misses = pass_.replay_misses;
    const auto first = std::min_element(misses.begin(), misses.end(), [](auto& a, auto& b) {
      return a.second.first < b.second.first;
    });
    if (first == misses.end()) return;
    const auto& [entry, counterpart] = first->second;
    if (departure_ && departure_->entry <= entry) return;
    departure_ = {entry, counterpart, true,
                  "16-bit noise hides it, so this is the error of its operators in float32, on the "
                  "recorded values of the layers before"};
    // It confirms none of the layers without a match before it.
    for (size_t i = entry; i-- > 0 && !is_evidence(i);) {
      const auto related = is_open_layer(i) ? suspects_.related(i, span_of(i)) : std::nullopt;
      if (related && related->judgement) departure_ = {i, related};
    }
    items_[entry].matches = false;
  }

  /// Where the values are too noisy to show it, a wrong mask departs all the same.
  void judge_masks(bool has_counts) {
    std::optional<MaskCheck> check =
        check_masks(pass_, attentions_in(pass_, flow_, departure_.has_value()));
    if (!check) return;
    const size_t after = check->entry;
    if (check->finding.fault.empty()) {
      const std::string cause =
          has_counts ? check->finding.doubt + ": check"
                     : "the reference has no counts of its masks: record it again, or check";
      check->finding.doubt = fmt::format(
          "16-bit noise could hide a wrong {} before it, and {} with both sides in float32",
          check->is_of_values ? "position or a stale cache" : "attention mask", cause);
      unchecked_mask_ = std::move(check);
      return;
    }
    if (departure_ && departure_->entry < after) {
      if (!is_only_unconfirmed(*departure_, after)) return;
      departure_.reset();
    }
    const Entry& entry = pass_.original(after);
    if (!departure_ || departure_->entry > after)
      departure_ = {after, entry.match && !entry.is_uncovered(entry.missed) ? entry.match
                                                                            : entry.closest_miss()};
    departure_->hint = check->finding.fault + ": is its mask wrong, or the length of its cache?";
    items_[after].matches = false;
  }

  /// The entries as they were judged.
  const std::vector<size_t>& order() const { return order_; }
  bool is_reordered() const { return !std::is_sorted(order_.begin(), order_.end()); }
  bool matches(size_t i) const { return items_[i].matches; }
  bool has_evidence() const {
    return std::any_of(order_.begin(), order_.end(), [&](size_t i) { return is_evidence(i); });
  }
  /// The first output after that of the last good layer.
  size_t start_of(size_t i) const {
    return items_[i].before ? output_of(*items_[i].before) + 1
                            : std::max(pass_.begin, flow_.begin());
  }
  const std::optional<Departure>& departure() const { return departure_; }
  const Suspects& suspects() const { return suspects_; }

  /// Why the entry may be wrong though it does not depart. Else "".
  std::string doubt(size_t i) const {
    const Entry& entry = pass_.entries[i];
    if (unchecked_mask_ && unchecked_mask_->entry == i) return unchecked_mask_->finding.doubt;
    if (entry.repeats) return "";
    if (matches(i)) return entry.worst_judgement().doubt;
    if (items_[i].is_noisy)
      return "it has no match, but the original's own 16-bit run is far off there too: " +
             noise_advice(pass_.epsilon, true);
    if (entry.is_far_cache)
      return "it has no match, and only " + std::to_string(kMostCaches) +
             " caches of one size are searched for in full: check a model with fewer blocks";
    if (!is_narrow_ || !entry.is_layer() || !items_[i].after) return "";
    // The next match would look the same if a small branch were missing from the sum before it.
    const Judgement& next = *pass_.entries[*items_[i].after].match->judgement;
    const auto is_far_larger = [&](const std::optional<size_t>& other) {
      return other && pass_.entries[*other].reference.sizes == entry.reference.sizes &&
             entry.reference.scale < 2 * next.limits.whole * pass_.entries[*other].reference.scale;
    };
    return entry.reference.scale > 0 &&
                   (is_far_larger(items_[i].before) || is_far_larger(items_[i].after))
               ? "it was not seen, and is too small to show in the layers after it: " +
                     noise_advice(next)
               : "";
  }

 private:
  struct Item {
    bool matches = false;
    /// It would depart, but so would the original in the port's dtype.
    bool is_noisy = false;
    /// It has matched for some tokens, but not for all that the port has computed.
    bool has_gap = false;
    /// Its call has also given another result.
    std::optional<Counterpart> rival;
    /// The nearest entries before and after it that are evidence.
    std::optional<size_t> before;
    std::optional<size_t> after;
  };

  bool is_evidence(size_t i) const { return matches(i) && pass_.entries[i].is_evidence(); }
  bool is_open_layer(size_t i) const {
    return !matches(i) && pass_.entries[i].is_layer() && !pass_.entries[i].repeats;
  }
  size_t output_of(size_t i) const { return *pass_.entries[i].match->output; }

  /// A port may leave out the tokens that it does not need, but not those of a later layer.
  void find_gaps() {
    std::vector<std::vector<bool>> needed(items_.size());
    for (size_t i = items_.size(); i-- > 0;) {
      const Entry& entry = pass_.entries[i];
      if (entry.covered.empty() || !entry.is_evidence()) continue;
      needed[i] = entry.covered;
      const std::optional<size_t> later = suspects_.witness(output_of(i));
      for (size_t token = 0;
           later && needed[*later].size() == needed[i].size() && token < needed[i].size(); ++token)
        needed[i][token] = needed[i][token] || needed[*later][token];
      items_[i].has_gap = needed[i] != entry.covered || suspects_.has_missed_tokens(entry);
    }
  }

  void take_order_of_run() {
    std::vector<size_t> times;
    std::vector<size_t> known_times;
    for (size_t i = 0; i < items_.size(); ++i) {
      const Entry& entry = pass_.original(i);
      const std::optional<Counterpart>& closest = entry.match ? entry.match : entry.nearest;
      const bool is_placed = closest && closest->output && closest->is_related();
      times.push_back(pass_.entries[i].role() == Role::Input ? 0
                      : is_placed                            ? *closest->output + 1
                                                             : SIZE_MAX);
      // Only a match tells a time for certain: a wrong layer may be closest to any earlier output.
      if (is_evidence(i)) known_times.push_back(times.back());
    }
    if (std::is_sorted(known_times.begin(), known_times.end())) return;
    std::stable_sort(order_.begin(), order_.end(),
                     [&](size_t a, size_t b) { return times[a] < times[b]; });
  }

  void find_neighbours() {
    std::optional<size_t> before;
    std::optional<size_t> after;
    for (size_t k = 0; k < order_.size(); ++k) {
      const size_t early = order_[k];
      const size_t late = order_[order_.size() - 1 - k];
      items_[early].before = before;
      items_[late].after = after;
      if (is_evidence(early)) before = early;
      if (is_evidence(late)) after = late;
    }
  }

  Span span_of(size_t i) const {
    const size_t begin = start_of(i);
    // A port may compute its results in another order.
    if (!items_[i].after || pass_.entries[i].is_result) return {begin, flow_.end()};
    return {begin, std::max(begin, output_of(*items_[i].after))};
  }

  void find_departure() {
    std::set<Axes> usual_orders;
    bool is_in_doubt = false;
    for (size_t k = 0; k < order_.size() && !departure_; ++k) {
      const size_t i = order_[k];
      const Entry& entry = pass_.entries[i];
      if (entry.repeats) continue;
      if (is_in_doubt && may_inherit_error(i)) continue;
      is_in_doubt |= matches(i) && entry.is_far_off();
      if (items_[i].rival) {
        departure_ = {
            i, items_[i].rival, true,
            "its operator ran more than once with the same weights, and only one result matches"};
      } else if (matches(i)) {
        if (entry.match->output && is_wrongly_permuted(entry, usual_orders))
          departure_ = {i, entry.match};
      } else if (entry.role() == Role::Gradient ||
                 (entry.role() == Role::Update && entry.nearest)) {
        departure_ = {i, entry.nearest};
      } else if (entry.role() == Role::Cache && !pass_.follows_far_error) {
        // The port need not keep a cache, but one that it keeps must be right. A single number
        // in it, such as a length, resembles too many others to tell.
        const size_t begin = std::max(pass_.begin, flow_.begin());
        const bool is_bookkeeping = entry.reference.numel == 1;
        if (const auto related = suspects_.related(i, {begin, flow_.end()});
            related && !is_bookkeeping)
          departure_ = {i, related};
      } else if (entry.is_layer() && (!is_excused(i) || spreads_from(k))) {
        items_[i].is_noisy = is_lost_in_noise(i);
        if (!items_[i].is_noisy) departure_ = blame_from(k);
      }
    }
    if (departure_ && !items_[departure_->entry].before) blame_inputs();
  }

  bool is_wrongly_permuted(const Entry& entry, std::set<Axes>& usual_orders) const {
    const Counterpart& match = *entry.match;
    if (match.place.layout == 0) return false;
    const bool is_usual =
        !usual_orders.insert(entry.reference.layouts[match.place.layout].axes).second;
    return !is_usual && !suspects_.witness(*match.output) &&
           !is_plainly_another_layout(match.seen->shape, entry.reference, match.place.layout);
  }

  /// The port has a module of its name, and no operator has taken a tensor of that.
  bool is_left_out(size_t i) const {
    const int32_t module = pass_.entries[i].module;
    return module != Names::kNone && !pass_.used_modules[static_cast<size_t>(module)];
  }

  /// Whether the layer may be a harmless variant, such as a table of sines with other signs, that
  /// is blamed only because the later entry which would confirm it is wrong.
  bool is_only_unconfirmed(const Departure& departure, size_t later) const {
    const size_t i = departure.entry;
    return is_open_layer(i) && pass_.entries[i].module == Names::kNone && !pass_.entries[i].match &&
           items_[i].after && *items_[i].after < later;
  }

  /// After a match that is far off, the verdict is "cannot tell" unless something is plainly wrong.
  bool may_inherit_error(size_t i) const {
    const Entry& entry = pass_.entries[i];
    return (entry.is_layer() || entry.role() == Role::Cache) && !is_left_out(i) &&
           (!entry.nearest || is_finite(entry.nearest->error()));
  }

  /// See Note [Not seen, or wrong].
  bool is_excused(size_t i) const {
    const Entry& entry = pass_.entries[i];
    // A layer that has matched for some tokens is not fused away.
    const bool has_begun = entry.match && entry.match->judgement->difference.spread > 0;
    if (entry.is_result || entry.role() == Role::Loss || has_begun ||
        (is_narrow_ && is_left_out(i)) || (!items_[i].after && (has_lost_result_ || !has_outputs_)))
      return false;
    if (const auto related = suspects_.related(i, span_of(i));
        related && (is_made_as_before(i, *related) || !is_confirmed(i, *related)))
      return false;
    const std::vector<size_t> outputs = suspects_.of_its_kind(i, span_of(i));
    return std::all_of(outputs.begin(), outputs.end(),
                       [&](size_t id) { return is_confirmed(i, suspects_.beside(i, id)); });
  }

  /// What made the layer in the pass before is no harmless variant now, even if it changes the next
  /// layers by less than their noise, as a wrong position can. But residual sums are all alike.
  bool is_made_as_before(size_t i, const Counterpart& suspect) const {
    const auto before = pass_.makers.find(pass_.entries[i].reference.recorded->subject);
    const Operator* maker = flow_.maker_of(*suspect.output);
    return before != pass_.makers.end() && maker != nullptr && maker == before->second &&
           suspect.judgement && !is_sum(maker->name);
  }

  /// Whether this layer and the next each have a wrong output of their own. That is an error on its
  /// way through the model, even if it fades later.
  bool spreads_from(size_t place) const {
    std::set<size_t> outputs;
    for (size_t k = place; k < std::min(order_.size(), place + 8) && !is_evidence(order_[k]); ++k) {
      const std::optional<Counterpart>& nearest = pass_.entries[order_[k]].nearest;
      if (is_open_layer(order_[k]) && nearest && nearest->is_related() &&
          suspects_.is_free(*nearest->output))
        outputs.insert(flow_.original(*nearest->output));
    }
    return outputs.size() > 1;
  }

  bool is_confirmed(size_t i, const Counterpart& suspect) const {
    const std::optional<size_t> witness = suspects_.witness(*suspect.output);
    if (!witness) return false;
    const Judgement& judged = *pass_.entries[*witness].match->judgement;
    if (3 * judged.error() > suspect.error() || !judged.is_steady()) return false;
    return !is_hidden_from(*witness, pass_.entries[i].reference, suspect);
  }

  /// A sum passes an error on at its full size, so a match shows it only if it would stand out of
  /// the sum's own. In 16 bits, any other layer can hide one wrong token too.
  bool is_hidden_from(size_t witness, const Reference& reference,
                      const Counterpart& suspect) const {
    const Entry& later = pass_.entries[witness];
    const size_t id = *suspect.output;
    const size_t end = output_of(witness);
    double sum_size = 0;
    double term_size = reference.scale;
    if (later.reference.numel == reference.numel && is_sum(flow_[flow_.original(end)].op()))
      sum_size = later.match->judgement->difference.size;
    // An unrelated tensor has an error of 1 or more.
    if (is_narrow_ && (suspect.is_related() || suspect.error() <= 0.9)) {
      const auto join = suspects_.join_of(id, end);
      if (!join && suspect.judgement && suspect.judgement->is_mostly_right) return true;
      if (join && !suspects_.has_bias_beside(id, *join, end)) {
        const auto& sum = flow_[join->sum].seen;
        const auto& term = flow_[join->term].seen;
        if (!sum || !term) return true;
        sum_size = std::max(sum_size, root_mean_square(sum->sample));
        if (join->term != id) term_size = root_mean_square(term->sample);
      }
    }
    return 3 * later.match->error() * sum_size > suspect.error() * term_size;
  }

  /// The original's own 16-bit run is so far off there that the port's need not resemble it.
  bool is_lost_in_noise(size_t i) const {
    const Reference& reference = pass_.entries[i].reference;
    const at::Tensor narrow = in_dtype_of(reference, pass_.epsilon);
    if (!narrow.defined() || is_left_out(i)) return false;
    const std::vector<bool>& covered = pass_.entries[i].covered;
    const auto gap = std::find(covered.begin(), covered.end(), false);
    const Placement place{0, gap - covered.begin(), std::find(gap, covered.end(), true) - gap};
    const at::Tensor expected = reference.values();
    const double error = unobserved([&] {
      return difference_between(tokens_of(narrow, reference, place),
                                tokens_of(expected, reference, place), reference.mask,
                                reference.scale)
          .error;
    });
    return is_finite(error) && error > kRelated / 2;
  }

  /// Of the layers without a match around that place, the first that is wrong and not just fused.
  Departure blame_from(size_t place) const {
    constexpr size_t kReach = 8;
    size_t start = place;
    while (start > 0 && place - start < kReach && !is_evidence(order_[start - 1])) --start;
    std::vector<size_t> layers;
    for (size_t k = start;
         k < order_.size() && layers.size() < 2 * kReach && !is_evidence(order_[k]); ++k) {
      if (is_open_layer(order_[k])) layers.push_back(order_[k]);
    }
    const size_t first = order_[place];
    Span span = span_of(first);
    for (size_t k = 0; k < layers.size(); ++k) {
      if (is_left_out(layers[k]))
        return {layers[k],
                {},
                true,
                "no operator took a parameter of this module: does the port leave it out?"};
      const std::optional<Counterpart> related = suspects_.related(layers[k], span_of(layers[k]));
      if (!related || (k + 1 < layers.size() && suspects_.fits_far_better(layers[k + 1], *related)))
        continue;
      // A residual block's own input can resemble its output more than a wrong output does.
      if (k > 0 && flow_.original(*related->output) < span.begin) continue;
      span.end = std::max(span.begin, flow_.original(*related->output));
      const auto is_fused = [&](size_t i) { return seems_fused(i, span); };
      if (!std::all_of(layers.begin(), layers.begin() + static_cast<ptrdiff_t>(k), is_fused)) break;
      return {layers[k], related};
    }
    if (const auto related = suspects_.related(first, span_of(first))) return {first, related};
    return {first, guess_for(first, span), false};
  }

  std::optional<Counterpart> guess_for(size_t i, Span span) const {
    span.end = std::min(span.end, span.begin + 64);
    std::vector<size_t> found = suspects_.of_its_kind(i, span);
    if (found.empty() && pass_.entries[i].is_result) {
      // The port may have computed this result before its last match.
      for (const size_t id : suspects_.of_its_kind(
               i, {std::max(span.begin - std::min<size_t>(span.begin, 1000), flow_.begin()),
                   span.begin})) {
        if (!suspects_.witness(id)) found.push_back(id);
      }
    }
    if (found.empty() && !items_[i].before) found = suspects_.free_outputs(i, span);
    return suspects_.likeliest(i, found);
  }

  /// A layer that was left out has no output either, but it resembles its own input.
  bool seems_fused(size_t i, Span span) const {
    if (!suspects_.of_its_kind(i, span).empty()) return false;
    const Reference& reference = pass_.entries[i].reference;
    if (!items_[i].before || flow_[output_of(*items_[i].before)].numel != reference.numel)
      return true;
    const Counterpart input = suspects_.beside(i, output_of(*items_[i].before));
    const std::optional<Fit> fit =
        fit_line(input.seen->sample, reference.layouts[input.place.layout].sample);
    return fit && fit->rest > 0.8;
  }

  /// An input that was not seen matters only if the first layer departs.
  void blame_inputs() {
    const auto is_seen = [&](size_t i) { return matches(i); };
    for (const size_t i : pass_.inputs) {
      // A token can match a position by chance. What counts is the one that the embedding took.
      const std::optional<Counterpart>& ours = departure_->counterpart;
      const bool is_embedding =
          ours && ours->output && ours->call && ours->call->op->role.is_embedding;
      if (matches(i) && (!is_embedding || i != pass_.inputs[0])) continue;
      const Span span =
          matches(i) ? Span{*ours->output, *ours->output + 1} : Span{start_of(i), flow_.end()};
      if (const std::optional<Counterpart> given = suspects_.given_for(i, span)) {
        departure_ = {i, given};
        return;
      }
    }
    if (!pass_.inputs.empty() && std::none_of(order_.begin(), order_.end(), is_seen) &&
        !departure_->counterpart)
      departure_ = {pass_.inputs[0], {}};
  }

  const Pass& pass_;
  const Flow& flow_;
  Suspects suspects_;
  std::vector<Item> items_;
  std::vector<size_t> order_;
  bool is_narrow_ = false;
  bool has_outputs_ = false;
  bool has_lost_result_ = false;
  std::optional<Departure> departure_;
  std::optional<MaskCheck> unchecked_mask_;
};

LOVELY_END_DETAIL
