// One pass of the reference, and what the run has offered for each of its tensors so far.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/judgement.hpp"
#include "lovely/detail/divergence/names.hpp"
#include "lovely/detail/divergence/reference.hpp"
#include "lovely/types/skipped.hpp"

LOVELY_BEGIN_DETAIL

/// A tensor of the port beside a reference.
struct Counterpart {
  /// Empty for a gradient, an update, or the result that the program hands in.
  std::optional<size_t> output;
  CallRef call;
  std::shared_ptr<const Sighting> seen;
  Placement place = {};
  double estimate = infinity();
  /// From all the values, if they were compared.
  std::optional<Judgement> judgement = std::nullopt;
  std::string note = {};
  /// Its operator takes the parameters of the very module, so it is the counterpart, right or
  /// wrong.
  bool is_own_call = false;
  /// One wrong token can spoil the estimate, but it leaves most of the sample right.
  bool agrees_mostly = false;
  /// The replay has gone on from the recorded values, or from equal ones.
  bool is_replaced = false;

  double error() const { return judgement ? judgement->error() : estimate; }
  bool is_related() const { return agrees_mostly || std::min(error(), estimate) < kRelated; }
};

struct Entry {
  Reference reference;
  /// The port's module of that name; for a gradient or an update, its tensor.
  int32_t module = Names::kNone;
  /// The earlier entry with the same values, whose counterpart it shares.
  std::optional<size_t> repeats = std::nullopt;
  /// The earlier entry that it is nearest to, as a residual block is to its input.
  std::optional<size_t> base = std::nullopt;
  /// It is the base of another, and so keeps a copy of its counterpart for a while.
  bool is_base = false;
  at::Tensor actual = {};
  /// The model returns it, or an entry that repeats it.
  bool is_result = false;
  /// It is a cache beyond kMostCaches, and so is found only if it is nearly exact.
  bool is_far_cache = false;

  std::optional<Counterpart> match = std::nullopt;
  /// If it was matched in parts: which tokens have matched, and the worst part before the latest.
  std::vector<bool> covered = {};
  std::optional<Judgement> earlier = std::nullopt;
  /// The closest tensor that did not match.
  std::optional<Counterpart> nearest = std::nullopt;
  /// The same for other tokens than those that have matched since.
  std::optional<Counterpart> missed = std::nullopt;
  /// Of a result: the outputs that changed its counterpart, or were made from it and have its size.
  std::vector<Counterpart> sequels = {};

  Role role() const { return reference.role(); }
  /// The run has come to its last token. If it began with the first, it has left none out.
  bool is_done() const {
    return match && (covered.empty() ||
                     (covered.back() && (!covered[0] || std::find(covered.begin(), covered.end(),
                                                                  false) == covered.end())));
  }
  /// Whether nothing has matched the first of its tokens.
  bool is_uncovered(const std::optional<Counterpart>& miss) const {
    return miss && (covered.empty() ? !match : !covered[static_cast<size_t>(miss->place.first)]);
  }
  void keep_nearest() {
    if (is_uncovered(nearest) && !is_uncovered(missed)) missed = nearest;
  }
  const std::optional<Counterpart>& closest_miss() const {
    return is_uncovered(missed) ? missed : nearest;
  }
  const Judgement& worst_judgement() const {
    const auto rank = [](const Judgement& each) {
      return std::pair(!each.doubt.empty(), each.error());
    };
    return earlier && rank(*earlier) > rank(*match->judgement) ? *earlier : *match->judgement;
  }
  bool is_far_off() const { return match && worst_judgement().is_far_off; }
  /// Zeros match any zeros, and so show nothing about the run.
  bool is_evidence() const {
    return is_done() && is_layer() && match->output &&
           (match->judgement->difference.spread > 0 || reference.numel == 1);
  }
  /// Operators make it, in the order of the reference.
  bool is_layer() const {
    return role() == Role::Layer || role() == Role::Output || role() == Role::Loss;
  }
};

/// Each output is held against all the caches of its size, so their number has a limit.
inline constexpr size_t kMostCaches = 512;

/// The entries with one number of elements.
struct SizeClass {
  std::vector<size_t> in_order;
  /// By the search key of each layout.
  std::vector<std::pair<double, size_t>> by_key;
  std::vector<size_t> caches;
};

/// What each output of the run is first held against. An Entry is too large to look through
/// quickly.
struct Slot {
  int32_t module;
  /// Nothing could be a better match than the one that it has.
  bool is_settled = false;
};

struct Pass {
  /// Which pass of the port and of the recording it is, from 0.
  size_t number = 0;
  size_t recorded = 0;
  std::vector<Entry> entries;
  std::vector<Slot> slots;
  std::vector<Skipped> skipped;
  /// Why one of those could not be read, if that is no fault of its kind.
  std::string damage;
  std::unordered_map<int64_t, SizeClass> classes;
  /// The entries that a port may compute in parts, by their counts of elements for each token.
  std::map<int64_t, std::vector<size_t>> by_token;

  std::vector<size_t> inputs;
  std::vector<size_t> gradients;
  /// It is complete once these have matched.
  std::vector<size_t> results;

  /// The first output that may belong to it, and the first after it was complete.
  size_t begin = 0;
  size_t completed_at = 0;
  /// The entry after the latest layer that matched, and where the tokens of that one end.
  size_t cursor = 0;
  int64_t token_end = 0;
  /// The entries before this one have let their copies go.
  size_t released = 0;
  std::optional<size_t> first_match;
  /// That of the coarsest dtype that a match was computed from.
  double epsilon = 0;
  /// A match of an earlier pass was far off, and the caches have kept that.
  bool follows_far_error = false;
  /// The operator that made each layer's match in the pass before, by the layer's subject.
  std::unordered_map<std::string_view, const Operator*> makers;
  /// The matches whose replay is wrong, each with its entry, by their outputs.
  std::map<size_t, std::pair<size_t, Counterpart>> replay_misses;
  /// For each module of the port, whether an operator has taken a tensor of it.
  std::vector<bool> used_modules;

  const Entry& original(size_t index) const {
    return entries[entries[index].repeats.value_or(index)];
  }
  bool is_complete() const {
    return !results.empty() && std::all_of(results.begin(), results.end(),
                                           [&](size_t i) { return entries[i].is_done(); });
  }
};

inline void add_entry(Pass& pass, Reference reference, const Names& names,
                      std::unordered_map<double, std::vector<size_t>>& by_sample) {
  constexpr size_t kNearby = 16;
  const size_t index = pass.entries.size();
  Entry& entry = pass.entries.emplace_back(Entry{std::move(reference)});
  const Reference& own = entry.reference;
  if (entry.role() == Role::Gradient || entry.role() == Role::Update) {
    entry.module = names.tensor(own.recorded->subject);
    if (entry.role() == Role::Gradient) pass.gradients.push_back(index);
    return;
  }
  if (entry.role() == Role::Layer) entry.module = names.module(own.recorded->subject);
  std::vector<size_t>& alike = by_sample[search_key(own.layouts[0].sample)];
  for (size_t i = alike.size(); i-- > 0 && alike.size() - i <= 2 && !entry.repeats;) {
    if (has_same_bits(own, pass.entries[alike[i]].reference)) entry.repeats = alike[i];
  }
  if (entry.repeats) return;
  alike.push_back(index);
  if (const auto axis = own.token_axis(); axis && entry.is_layer())
    pass.by_token[own.numel / own.sizes[*axis]].push_back(index);

  if (entry.role() == Role::Input) return pass.inputs.push_back(index);

  SizeClass& size_class = pass.classes[own.numel];
  double nearest = 0.7;
  for (size_t i = size_class.in_order.size();
       i-- > 0 && size_class.in_order.size() - i <= kNearby;) {
    const Reference& other = pass.entries[size_class.in_order[i]].reference;
    const double distance = other.sizes == own.sizes ? own.estimate(other.layouts[0].sample, 0) : 1;
    if (distance < nearest && own.numel >= 8 && own.epsilon > 0)
      entry.base = size_class.in_order[i];
    nearest = std::min(nearest, distance);
  }
  if (entry.base) pass.entries[*entry.base].is_base = true;
  size_class.in_order.push_back(index);
  if (entry.role() == Role::Cache) {
    entry.is_far_cache = size_class.caches.size() == kMostCaches;
    if (!entry.is_far_cache) size_class.caches.push_back(index);
  }
  for (const Reference::Layout& layout : own.layouts)
    size_class.by_key.emplace_back(search_key(layout.sample), index);
}

/// Reads each tensor of the pass, and keeps the first 256 MiB of them and the last.
inline Pass open_pass(const Recording& recording, size_t recorded, const Names& names) {
  size_t room = size_t{256} << 20U;
  std::optional<size_t> surplus;
  Pass pass;
  pass.recorded = recorded;
  pass.used_modules.resize(names.model() != nullptr ? names.model()->modules().size() : 0);
  pass.entries.reserve(recording.passes[recorded].size());
  std::unordered_map<double, std::vector<size_t>> by_sample;
  for (const Recorded& each : recording.passes[recorded]) {
    Opened opened = open_values(each.stored, true);
    if (!opened.failure.empty() && !opened.is_empty)
      pass.skipped.push_back({each.name, opened.failure});
    if (opened.is_damaged && pass.damage.empty()) pass.damage = each.name + " is " + opened.failure;
    std::optional<Reference> reference = reference_of(each, std::move(opened));
    if (!reference) continue;
    add_entry(pass, std::move(*reference), names, by_sample);
    Entry& entry = pass.entries.back();
    pass.slots.push_back({entry.module});
    if (entry.repeats) {
      entry.reference.kept.reset();
    } else {
      // The latest stays for the next, which may repeat it.
      if (surplus) pass.entries[*std::exchange(surplus, std::nullopt)].reference.kept.reset();
      const size_t bytes = entry.reference.kept.nbytes();
      if (bytes > room) surplus = pass.entries.size() - 1;
      room -= surplus ? 0 : bytes;
    }
    if (each.role == Role::Output)
      pass.results.push_back(entry.repeats.value_or(pass.entries.size() - 1));
  }
  // An input that is handed back, as an encoder's output is in each step, is not computed again.
  const auto is_computed = [&](size_t index) { return pass.entries[index].role() != Role::Input; };
  const auto handed_back =
      std::stable_partition(pass.results.begin(), pass.results.end(), is_computed);
  if (handed_back != pass.results.begin()) pass.results.erase(handed_back, pass.results.end());
  for (const size_t index : pass.results) pass.entries[index].is_result = true;
  // Without outputs, it ends with its last layer. In a sorted reference, that can be any.
  const bool has_outputs = !pass.results.empty();
  for (size_t i = 0; !has_outputs && i < pass.entries.size(); ++i) {
    if (!pass.entries[i].is_layer()) continue;
    if (!recording.is_sorted) pass.results.clear();
    pass.results.push_back(pass.entries[i].repeats.value_or(i));
  }
  for (auto& [numel, size_class] : pass.classes)
    std::sort(size_class.by_key.begin(), size_class.by_key.end());
  return pass;
}

LOVELY_END_DETAIL
