// Holds the attentions of a pass against the recorded masks. See Note [Masks are counted].
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/masks.hpp"
#include "lovely/detail/divergence/pass.hpp"

LOVELY_BEGIN_DETAIL

/// An attention has no name, so it is known by the layers between which it lies. These are all of
/// the port's that lead to one layer.
struct Attentions {
  /// The latest first.
  std::vector<const KeyCounts*> keys;
  /// The entry after the last layer that their queries were computed from.
  size_t first_entry = SIZE_MAX;
};

/// Each is known by the entry of the first layer that was computed from it.
struct PortAttentions {
  std::map<size_t, Attentions> seen;
  /// The kernels of the port's own, which may be attentions.
  std::set<size_t> hidden;
  std::set<size_t> unreplayed;
  /// The first operator on the way to a layer that the replay could not run.
  std::map<size_t, std::string> breaks;
};

/// The entries that outputs stand for. `with_misses` adds the nearest ones of those without a
/// match.
inline std::map<size_t, size_t> entries_by_output(const Pass& pass, const Flow& flow,
                                                  bool with_misses) {
  std::map<size_t, size_t> entries;
  for (size_t id = std::max(pass.begin, flow.begin()); id < flow.end(); ++id) {
    if (!flow[id].taken || flow[id].entry >= pass.entries.size()) continue;
    // A better match may have replaced it.
    const Entry& entry = pass.entries[flow[id].entry];
    if (entry.match && entry.match->output &&
        (!entry.covered.empty() || flow.original(*entry.match->output) == id))
      entries.emplace(id, flow[id].entry);
  }
  for (size_t i = 0; with_misses && i < pass.entries.size(); ++i) {
    const Entry& entry = pass.entries[i];
    const std::optional<Counterpart>& miss = entry.closest_miss();
    if (entry.is_layer() && entry.is_uncovered(miss) && (miss->is_own_call || miss->is_related()))
      entries.emplace(*miss->output, i);
  }
  return entries;
}

inline PortAttentions attentions_in(const Pass& pass, const Flow& flow, bool with_misses) {
  const std::map<size_t, size_t> entries = entries_by_output(pass, flow, with_misses);
  const size_t begin = std::max(pass.begin, flow.begin());
  std::vector<size_t> first_entries(flow.end() - begin);
  for (size_t id = begin; id < flow.end(); ++id) {
    size_t& first = first_entries[id - begin];
    // A token starts a pass anew, whatever it was chosen from.
    if (flow[id].own_epsilon == 0) continue;
    for (const size_t argument : flow[id].arguments) {
      if (argument >= begin) first = std::max(first, first_entries[argument - begin]);
    }
    if (const auto own = entries.find(id); own != entries.end()) first = own->second + 1;
  }
  PortAttentions found;
  // For each output, the first one from there on that stands for an entry, and that entry.
  std::vector<std::pair<size_t, size_t>> next_layers(first_entries.size(), {SIZE_MAX, 0});
  std::optional<size_t> next_in_time;
  for (size_t id = flow.end(); id-- > begin;) {
    const Output& output = flow[id];
    std::pair<size_t, size_t>& next = next_layers[id - begin];
    const auto own = entries.find(id);
    // A product that leads nowhere has gone into a kernel that is no operator.
    if (next_in_time && next.first == SIZE_MAX && output.is_computed && output.call &&
        has_any_of(output.call->op->name, {"::linear", "mm", "matmul"}) &&
        (own == entries.end() || !pass.entries[own->second].is_result))
      found.hidden.insert(*next_in_time);
    if (own != entries.end()) next_in_time = (next = *own).second;
    if (next.first != SIZE_MAX &&
        (output.is_filled_unseen || (output.call && is_own_kernel(output.call->op->name))))
      found.hidden.insert(next.second);
    // What has made an input is no part of the recorded model.
    if (output.is_input) continue;
    for (const size_t argument : output.arguments) {
      if (argument >= begin)
        next_layers[argument - begin] = std::min(next_layers[argument - begin], next);
    }
    if (output.arguments.empty() || next.first == SIZE_MAX) continue;
    if (output.breaks_replay) found.breaks[next.second] = output.op();
    if ((output.keys || output.ends_attention) && flow[next.first].lacks_replay)
      found.unreplayed.insert(next.second);
    if (!output.keys) continue;
    Attentions& attentions = found.seen[next.second];
    attentions.keys.push_back(output.keys.get());
    const size_t queries = output.arguments[0];
    // A module that returns its bias and its weights has them recorded after its last layer.
    const size_t first = queries >= begin ? first_entries[queries - begin] : 0;
    const bool is_out_of_turn = first > next.second || flow.original(next.first) == id;
    attentions.first_entry = std::min(attentions.first_entry, is_out_of_turn ? 0 : first);
  }
  return found;
}

/// The first mask that is wrong, or else the first that cannot be compared.
struct MaskCheck {
  /// The entry after it.
  size_t entry;
  MaskFinding finding;
  /// The mask is right, but the replay has not reached that entry.
  bool is_of_values = false;
};

/// It has no rows if one of the parts has none.
inline KeyCounts sum_of(const std::vector<const KeyCounts*>& parts) {
  KeyCounts sum;
  for (const KeyCounts* part : parts) {
    if (part->rows() == 0) return {};
    sum += *part;
  }
  return sum;
}

inline bool has_narrow_match(const Entry& entry) {
  return is_narrow(std::max(entry.match->judgement->origin.epsilon, entry.reference.epsilon));
}

/// The recorded masks that the values could hide a bug in, by the entry after each.
inline std::multimap<size_t, KeyCounts> masks_to_check(const Pass& pass) {
  std::multimap<size_t, KeyCounts> masks;
  bool is_next_narrow = true;
  for (size_t i = pass.entries.size(); i-- > 0;) {
    if (const Entry& entry = pass.original(i); entry.is_evidence() && entry.reference.epsilon > 0)
      is_next_narrow = has_narrow_match(entry);
    for (const std::string& text : pass.entries[i].reference.recorded->masks) {
      if (is_next_narrow) masks.emplace(i, text);
    }
  }
  return masks;
}

/// Whether the original may have run a kernel since the last layer that matched before this one.
inline bool may_follow_kernel(const Pass& pass, size_t layer) {
  for (size_t i = layer + 1; i-- > 0 && (i == layer || !pass.entries[i].is_evidence());) {
    if (pass.entries[i].reference.recorded->may_follow_kernel) return true;
  }
  return false;
}

inline std::optional<MaskCheck> check_masks(const Pass& pass, const PortAttentions& port) {
  std::multimap<size_t, KeyCounts> open = masks_to_check(pass);
  std::optional<MaskCheck> unchecked;
  const auto doubt = [&](size_t layer, const std::string& cause, bool is_of_values = false) {
    // Where all bits are the same, there is no noise to hide anything.
    const Entry& entry = pass.original(layer);
    if ((!unchecked || layer < unchecked->entry) && entry.role() != Role::Loss &&
        !(entry.is_evidence() && entry.worst_judgement().error() == 0))
      unchecked = {layer, {"", cause}, is_of_values};
  };
  for (const auto& [layer, attentions] : port.seen) {
    const auto first = open.lower_bound(attentions.first_entry);
    const auto end = open.upper_bound(layer);
    if (first == end) {
      doubt(layer, "the recorder saw no attention there");
      continue;
    }
    std::vector<const KeyCounts*> recorded;
    std::for_each(first, end, [&](const auto& each) { recorded.push_back(&each.second); });
    const KeyCounts ours = sum_of({attentions.keys.rbegin(), attentions.keys.rend()});
    MaskCheck check{std::prev(end)->first, sum_of(recorded).compare(ours)};
    if (!check.finding.fault.empty()) return check;
    if (!check.finding.doubt.empty()) doubt(check.entry, check.finding.doubt);
    open.erase(first, end);
  }
  for (const auto& [layer, counts] : open) doubt(layer, "the tracer saw no attention there");
  for (const size_t layer : port.hidden) {
    const Entry& entry = pass.entries[layer];
    if (port.seen.count(layer) == 0 && entry.match && has_narrow_match(entry) &&
        may_follow_kernel(pass, layer))
      doubt(layer, "both sides run a kernel there that shows no scores");
  }
  for (const size_t layer : port.unreplayed) {
    const auto op = port.breaks.find(layer);
    doubt(layer,
          op != port.breaks.end()
              ? "the tracer could not run " + op->second + " again in float32"
              : "its replay in float32 is noisy too, or lacks values that no operator has written",
          true);
  }
  return unchecked;
}

LOVELY_END_DETAIL
