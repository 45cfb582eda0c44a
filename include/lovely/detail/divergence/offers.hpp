// Finds the entry of a pass that an output of the run is, in a time that does not grow with their
// number.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/judgement.hpp"
#include "lovely/detail/divergence/pass.hpp"

LOVELY_BEGIN_DETAIL

/// An output of the run while its values are at hand.
struct Candidate {
  size_t id;
  const Output& output;
  /// The error of its original as the counterpart of another layer, if it is one.
  std::optional<double> taken;
  InModel place;
  at::Tensor values;
  std::shared_ptr<const Sighting> seen;
};

struct Offer {
  size_t entry;
  Counterpart counterpart;
};

/// Calls `visit(entry)` for those of the sorted list that lie around `value`.
template <class Sorted, class Value, class Visit>
void for_each_around(const Sorted& sorted, const Value& value, ptrdiff_t behind, ptrdiff_t ahead,
                     Visit visit) {
  const auto middle = std::lower_bound(sorted.begin(), sorted.end(), value);
  std::for_each(middle, middle + std::min(ahead, sorted.end() - middle), visit);
  std::for_each(std::make_reverse_iterator(middle),
                std::make_reverse_iterator(middle - std::min(behind, middle - sorted.begin())),
                visit);
}

class Offers {
 public:
  Offers(Pass& pass, const Names& names, const Noise& noise)
      : pass_(pass), names_(names), noise_(noise) {}

  /// Whether an output is worth reading, by its size and its module alone.
  bool wants_as_input(const Output& output) const {
    return std::any_of(pass_.inputs.begin(), pass_.inputs.end(),
                       [&](size_t index) { return may_be_input(pass_.entries[index], output); });
  }
  bool wants(const Output& output, const InModel& place) const {
    bool is_wanted = false;
    const auto note = [&](size_t index) { is_wanted |= may_be(index, place, output); };
    if (const auto found = pass_.classes.find(output.numel); found != pass_.classes.end()) {
      for_each_around(found->second.in_order, pass_.cursor, kBehind, kAhead, note);
      is_wanted |= may_lie_far(found->second, place);
    }
    for_each_partly(output, note);
    return is_wanted;
  }

  /// An input may be any tensor, also the counterpart of something else.
  bool take_as_input(const Candidate& candidate) {
    bool is_input = false;
    for (const size_t index : pass_.inputs) {
      if (!may_be_input(pass_.entries[index], candidate.output)) continue;
      for (Offer& offer : estimated(index, candidate)) {
        if (!offer.counterpart.is_related() || !judge(offer, candidate)) continue;
        accept(std::move(offer), candidate);
        is_input = true;
        break;
      }
    }
    return is_input;
  }

  /// The layer that it matches best, if any. The others remember it if it is their nearest.
  std::optional<Offer> best(const Candidate& candidate) {
    std::vector<Offer> offers = all_estimated(candidate);
    if (offers.empty()) return std::nullopt;
    // The order of the reference decides among those that a sample cannot tell apart.
    const auto closest =
        std::min_element(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
          return a.counterpart.estimate < b.counterpart.estimate;
        });
    const double reach = 2 * closest->counterpart.estimate + 16 * candidate.output.epsilon;
    if (closest - offers.begin() > 1) std::rotate(offers.begin() + 1, closest, closest + 1);
    std::optional<Offer> best;
    size_t compared = 0;
    for (Offer& offer : offers) {
      if (best && best->counterpart.error() == 0) break;
      const bool is_awaited = offer.counterpart.place.count > 0 &&
                              pass_.entries[offer.entry].is_uncovered(offer.counterpart);
      if ((compared >= kMostCompared && !is_awaited) || !is_promising(offer, candidate, reach))
        continue;
      ++compared;
      if (judge(offer, candidate) && is_better(offer, candidate) && (!best || beats(offer, *best)))
        best = std::move(offer);
    }
    return best;
  }

  void accept(Offer offer, const Candidate& candidate) {
    Entry& entry = pass_.entries[offer.entry];
    const Placement place = offer.counterpart.place;
    // A better match for tokens that an earlier layer has does not take the run back there.
    const bool is_behind =
        place.count > 0 && !entry.is_uncovered(offer.counterpart) && offer.entry < pass_.cursor;
    if (place.count == 0) {
      entry.covered.clear();
      entry.earlier.reset();
    } else {
      entry.covered.resize(
          static_cast<size_t>(entry.reference.sizes[*entry.reference.token_axis()]));
      std::fill_n(entry.covered.begin() + place.first, place.count, true);
      if (entry.match && entry.match->place.first != place.first)
        entry.earlier = Judgement(entry.worst_judgement());
      // The last token of a tensor may be right where the others were wrong.
      if (entry.nearest &&
          (entry.nearest->place.count == 0 || entry.nearest->place.count > place.count))
        entry.keep_nearest();
    }
    if (entry.is_base && place.count == 0)
      entry.actual = unobserved([&] {
        return arranged(candidate.values, entry.reference, place)
            .to(c10::kCPU, candidate.values.scalar_type(), false, true);
      });

    pass_.slots[offer.entry].is_settled =
        place.count == 0 && place.layout == 0 && offer.counterpart.error() == 0;
    if (place.count == 0 || !entry.match || entry.match->place.first == place.first)
      entry.sequels.clear();
    entry.match = std::move(offer.counterpart);
    entry.nearest.reset();
    if (!entry.is_layer() || is_behind) return;
    if (place.count > 0 && pass_.first_match == offer.entry) start_chunk();
    pass_.cursor = offer.entry + 1;
    pass_.token_end = place.first + place.count;
    if (!pass_.first_match && candidate.output.given == nullptr &&
        entry.match->judgement->difference.spread > 0)
      pass_.first_match = offer.entry;

    constexpr size_t kLongestBlock = 64;
    for (; pass_.released + kLongestBlock < pass_.cursor; ++pass_.released)
      pass_.entries[pass_.released].actual.reset();
  }

 private:
  static constexpr ptrdiff_t kBehind = 8;
  static constexpr ptrdiff_t kAhead = 16;
  /// Each output is compared in full with this many entries at most, which keeps the cost linear
  /// where a residual stream makes all of them alike.
  static constexpr size_t kMostCompared = 4;

  void start_chunk() {
    for (Entry& entry : pass_.entries) {
      if (entry.nearest && entry.nearest->place.count > 0) entry.keep_nearest();
    }
  }

  /// A float is no counterpart of an integer input.
  static bool may_be_input(const Entry& entry, const Output& output) {
    const Reference& input = entry.reference;
    return !entry.is_done() && (output.own_epsilon == 0) == (input.epsilon == 0) &&
           (output.numel == input.numel || tokens_in(output, input) > 0);
  }

  /// How many tokens of the reference an output would cover, if that is some but not all.
  static int64_t tokens_in(const Output& output, const Reference& reference) {
    const std::optional<size_t> axis = reference.token_axis();
    if (!axis || output.numel >= reference.numel ||
        (output.own_epsilon == 0) != (reference.epsilon == 0) ||
        (reference.epsilon > 0 && output.width != reference.sizes.back()))
      return 0;
    const int64_t each = reference.numel / reference.sizes[*axis];
    return output.numel % each == 0 ? output.numel / each : 0;
  }

  bool may_be(size_t index, const InModel& place, const Output& output) const {
    const Slot& slot = pass_.slots[index];
    return !slot.is_settled && (slot.module == Names::kNone || !output.call ||
                                names_.can_give(place.module, slot.module));
  }

  /// Without names, any entry may come far out of its order. With them, a cache does, or a module.
  bool may_lie_far(const SizeClass& size_class, const InModel& place) const {
    return names_.model() == nullptr || !size_class.caches.empty() || place.is_exact;
  }

  /// A chunk of a prompt starts the model again, so it may also be one of the first layers.
  template <class Visit>
  void for_each_partly(const Output& output, Visit visit) const {
    if (output.given != nullptr) return;
    for (const auto& [each, members] : pass_.by_token) {
      if (each > output.numel) break;
      if (output.numel % each != 0) continue;
      const auto visit_if_open = [&](size_t index) {
        const Entry& entry = pass_.entries[index];
        if (entry.is_layer() && (!entry.is_done() || !entry.covered.empty()) &&
            tokens_in(output, entry.reference) > 0)
          visit(index);
      };
      for_each_around(members, pass_.cursor, kBehind, 6, visit_if_open);
      // For a few tokens, a sum can pass for a later block, and take the cursor that far.
      for_each_around(members, pass_.cursor, 4 * kBehind, 0, [&](size_t index) {
        const std::vector<bool>& covered = pass_.entries[index].covered;
        const auto latest = static_cast<size_t>(pass_.token_end - 1);
        if (pass_.token_end > 0 && (latest >= covered.size() || !covered[latest]))
          visit_if_open(index);
      });
      if (pass_.token_end > 0 && members[0] < pass_.cursor)
        for_each_around(members, size_t{0}, 0, 4, visit_if_open);
    }
  }

  /// The placements in which the output may be that entry.
  std::vector<Offer> estimated(size_t index, const Candidate& candidate) const {
    const Entry& entry = pass_.entries[index];
    const Reference& reference = entry.reference;
    const Counterpart blank{candidate.id, candidate.output.call, candidate.seen};
    std::vector<Offer> offers;
    if (candidate.output.numel == reference.numel) {
      Counterpart& whole = offers.emplace_back(Offer{index, blank}).counterpart;
      std::tie(whole.place.layout, whole.estimate) = reference.best_layout(candidate.seen->sample);
      return offers;
    }
    const int64_t count = tokens_in(candidate.output, reference);
    const int64_t all = reference.sizes[*reference.token_axis()];
    const int64_t next =
        std::find(entry.covered.begin(), entry.covered.end(), false) - entry.covered.begin();
    const at::Tensor expected = reference.values();
    // The next chunk, the last tokens of the latest chunk, or the last of all.
    for (const int64_t first : {next, pass_.token_end - count, all - count}) {
      const auto is_tried = [&](const Offer& offer) {
        return offer.counterpart.place.first == first;
      };
      if (first < 0 || first + count > all || std::any_of(offers.begin(), offers.end(), is_tried))
        continue;
      Counterpart& part = offers.emplace_back(Offer{index, blank}).counterpart;
      part.place = {0, first, count};
      const Sample sample =
          without_mask(unobserved([&] {
                         return values_at(tokens_of(expected, reference, part.place),
                                          sample_places(candidate.output.numel));
                       }),
                       reference.mask);
      part.estimate = estimated_error(candidate.seen->sample, sample,
                                      std::max(root_mean_square(sample), reference.scale / 10));
    }
    return offers;
  }

  /// It tries the entries around the place where the run last was, which finds noisy matches, and
  /// those with the nearest keys, which finds good ones anywhere.
  std::vector<Offer> all_estimated(const Candidate& candidate) const {
    std::vector<Offer> offers;
    c10::SmallVector<size_t, 64> tried;
    const auto consider = [&](size_t index) {
      const Entry& entry = pass_.entries[index];
      if (!may_be(index, candidate.place, candidate.output) ||
          std::count(tried.begin(), tried.end(), index) > 0)
        return;
      tried.push_back(index);
      const bool is_named = is_its_own_call(entry, candidate);
      // Most pairs are far apart, and are dropped here at little cost.
      if (!is_named && candidate.output.numel == entry.reference.numel &&
          entry.reference.best_layout(candidate.seen->sample).second >= kRelated) {
        if (auto offer = spoilt_by_a_token(index, candidate)) offers.push_back(std::move(*offer));
        return;
      }
      for (Offer& offer : estimated(index, candidate)) {
        offer.counterpart.is_own_call = is_named;
        if (is_named || offer.counterpart.is_related()) offers.push_back(std::move(offer));
      }
    };
    if (const auto found = pass_.classes.find(candidate.output.numel);
        found != pass_.classes.end()) {
      const SizeClass& size_class = found->second;
      for_each_around(size_class.in_order, pass_.cursor, kBehind, kAhead, consider);
      const auto is_close = [&](const Offer& offer) {
        return offer.counterpart.estimate < 16 * candidate.output.epsilon &&
               !pass_.entries[offer.entry].match;
      };
      if (size_class.in_order.size() > kBehind && may_lie_far(size_class, candidate.place) &&
          (names_.model() == nullptr || offers.empty() || !is_close(offers[0])))
        for_each_around(size_class.by_key, std::pair(search_key(candidate.seen->sample), size_t{0}),
                        kBehind, kBehind, [&](const auto& keyed) { consider(keyed.second); });
      // Caches are listed far from where they are made, and noise or one wrong token moves a key.
      for (const size_t index : size_class.caches) {
        if (!pass_.entries[index].match) consider(index);
      }
    }
    for_each_partly(candidate.output, consider);
    return offers;
  }

  /// The offer for a cache, or for the next layer in 16 bits, if only its estimate is far off.
  std::optional<Offer> spoilt_by_a_token(size_t index, const Candidate& candidate) const {
    const Entry& entry = pass_.entries[index];
    const bool is_next = is_narrow(candidate.output.epsilon) && index + 2 >= pass_.cursor &&
                         index < pass_.cursor + 4;
    if (!(is_next || entry.role() == Role::Cache) || entry.match) return std::nullopt;
    const Sample& sample = candidate.seen->sample;
    for (size_t layout = 0; layout < entry.reference.layouts.size(); ++layout) {
      if (!agrees_mostly(sample, entry.reference.layouts[layout].sample)) continue;
      Counterpart ours{candidate.id, candidate.output.call, candidate.seen, {layout}, kRelated};
      ours.agrees_mostly = true;
      return Offer{index, std::move(ours)};
    }
    return std::nullopt;
  }

  static bool is_its_own_call(const Entry& entry, const Candidate& candidate) {
    return candidate.place.is_exact && candidate.place.module == entry.module && !entry.is_done() &&
           candidate.place.source == InModel::Source::Activation && candidate.output.is_computed;
  }

  bool is_promising(const Offer& offer, const Candidate& candidate, double reach) const {
    const Entry& entry = pass_.entries[offer.entry];
    const Counterpart& ours = offer.counterpart;
    if (ours.estimate > reach && !ours.is_own_call) return false;
    if (entry.is_done() && ours.place.count == 0 && entry.covered.empty()) {
      const bool is_plainer = entry.match->place.layout != 0 && ours.place.layout == 0;
      return ours.estimate < entry.match->estimate * (is_plainer ? 2 : 1) +
                                 (is_plainer ? candidate.output.epsilon : 0) ||
             (ours.estimate == entry.match->estimate && candidate.output.is_computed);
    }
    // A sample can miss the few values that an operator has changed.
    return !entry.nearest || ours.place.count > 0 || ours.is_own_call ||
           ours.estimate <=
               2 * std::max(entry.nearest->estimate, std::min(entry.nearest->error(), kRelated));
  }

  /// A few tokens can look alike in many layers, as the first does in a language model. So a chunk
  /// goes to the first layer that still lacks it.
  bool beats(const Offer& offer, const Offer& best) const {
    const auto is_lacking = [&](const Offer& each) {
      return pass_.entries[each.entry].is_uncovered(each.counterpart);
    };
    const Placement& place = offer.counterpart.place;
    if (place.count > 0 && best.counterpart.place.count > 0 &&
        place.first == best.counterpart.place.first && (is_lacking(offer) || is_lacking(best)))
      return is_lacking(offer) && (!is_lacking(best) || offer.entry < best.entry);
    return offer.counterpart.error() < 0.8 * best.counterpart.error();
  }

  /// An output serves one layer, unless another is only a rearrangement of that one.
  bool is_better(const Offer& offer, const Candidate& candidate) const {
    const Entry& entry = pass_.entries[offer.entry];
    const Counterpart& ours = offer.counterpart;
    const bool is_covered =
        entry.covered.empty()
            ? entry.is_done()
            : ours.place.count > 0 && entry.covered[static_cast<size_t>(ours.place.first)];
    if (!is_covered) {
      const std::optional<double> taken =
          candidate.taken ? candidate.taken : error_of_twin(candidate);
      // A prompt may repeat a chunk, but the copy of one is not the other.
      if (taken && entry.match && entry.match->seen->sample == candidate.seen->sample) return false;
      return !taken || !entry.is_layer() || ours.error() <= *taken * 1.001;
    }
    if (ours.place.first != entry.match->place.first) return false;
    // The same values in the reference's own order are the better match.
    const bool is_plainer = entry.match->place.layout != 0 && ours.place.layout == 0;
    return is_plainer ? ours.error() <= entry.match->error() * 1.001
                      : ours.error() < entry.match->error() * 0.999;
  }

  /// If the latest match seems to have the same values, its error.
  std::optional<double> error_of_twin(const Candidate& candidate) const {
    if (pass_.cursor == 0) return std::nullopt;
    const Counterpart& latest = *pass_.entries[pass_.cursor - 1].match;
    const Sample& sample = candidate.seen->sample;
    const bool is_twin = latest.seen->shape == candidate.seen->shape &&
                         latest.seen->sample == sample &&
                         std::count(sample.begin(), sample.end(), sample[0]) <
                             static_cast<ptrdiff_t>(sample.size() / 2);
    return is_twin ? std::optional(latest.error()) : std::nullopt;
  }

  /// Returns whether it matches.
  bool judge(Offer& offer, const Candidate& candidate) {
    Entry& entry = pass_.entries[offer.entry];
    Counterpart& ours = offer.counterpart;
    const Origin origin{candidate.output.epsilon, candidate.output.op()};
    // A tensor that was only moved may be the input of a block that was left out.
    const bool may_be_block =
        is_sum(origin.op) || !candidate.output.is_computed || !candidate.output.call;
    std::optional<size_t> index = may_be_block ? entry.base : std::nullopt;
    for (int step = 0; index && !pass_.entries[*index].actual.defined(); ++step)
      index = step < 4 ? pass_.entries[*index].base : std::nullopt;
    std::optional<Base> base;
    if (index) {
      const bool is_branch_known = *index + 1 < offer.entry &&
                                   pass_.original(offer.entry - 1).is_done() &&
                                   pass_.entries[offer.entry - 1].repeats != index;
      base = {&pass_.entries[*index].reference, pass_.entries[*index].actual, is_branch_known};
    }
    ours.judgement = Judging(noise_, entry.reference, candidate.values, ours.place, origin)
                         .result(base ? &*base : nullptr);
    if (ours.judgement->matches) return true;
    // Of a module's own calls that are all unlike it, the later runs have no part in this one.
    const bool is_same_run =
        !entry.nearest || !entry.nearest->is_own_call || candidate.id < *entry.nearest->output + 8;
    if (!candidate.taken && (ours.is_related() || is_same_run) &&
        (!entry.nearest || std::pair(!ours.is_own_call, ours.error()) <
                               std::pair(!entry.nearest->is_own_call, entry.nearest->error())))
      entry.nearest = ours;
    return false;
  }

  Pass& pass_;
  const Names& names_;
  const Noise& noise_;
};

LOVELY_END_DETAIL
