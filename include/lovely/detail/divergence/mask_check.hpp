// Holds the attentions of a pass against the recorded masks. See Note [Masks are counted].
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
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
  KeyCounts keys;
  /// The entry after the last layer that their queries were computed from.
  size_t first_entry = SIZE_MAX;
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

/// By the first layer that was computed from each.
inline std::map<size_t, Attentions> attentions_in(const Pass& pass, const Flow& flow,
                                                  bool with_misses) {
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
  std::map<size_t, Attentions> found;
  // For each output, the first one from there on that stands for an entry, and that entry.
  std::vector<std::pair<size_t, size_t>> next_layers(first_entries.size(), {SIZE_MAX, 0});
  for (size_t id = flow.end(); id-- > begin;) {
    const Output& output = flow[id];
    std::pair<size_t, size_t>& next = next_layers[id - begin];
    if (const auto own = entries.find(id); own != entries.end()) next = *own;
    for (const size_t argument : output.arguments) {
      if (argument >= begin)
        next_layers[argument - begin] = std::min(next_layers[argument - begin], next);
    }
    if (!output.keys || output.arguments.empty() || next.first == SIZE_MAX) continue;
    Attentions& attentions = found[next.second];
    attentions.keys += *output.keys;
    const size_t queries = output.arguments[0];
    attentions.first_entry =
        std::min(attentions.first_entry, queries >= begin ? first_entries[queries - begin] : 0);
  }
  return found;
}

struct MaskCheck {
  /// The entry after the first mask that is wrong.
  std::optional<size_t> wrong;
  /// How that is wrong, or else why the one below is unchecked.
  std::string cause;
  /// The entry after a mask that could not be compared in full.
  std::optional<size_t> unchecked;
};

/// Counts are compared only if they are of equally many rows. Otherwise the port does something
/// else there, such as leaving padding out, or running a kernel of its own.
inline MaskCheck check_masks(const Pass& pass, const std::map<size_t, Attentions>& port) {
  std::map<size_t, KeyCounts> open;
  for (size_t i = 0; i < pass.entries.size(); ++i) {
    const std::string& masks = pass.entries[i].reference.recorded->masks;
    if (!masks.empty()) open.emplace(i, KeyCounts(masks));
  }
  std::optional<size_t> vague;
  for (const auto& [layer, attentions] : port) {
    // A bias of the scores may be recorded later, when its module returns it.
    const auto first =
        open.lower_bound(attentions.first_entry > layer ? 0 : attentions.first_entry);
    const auto end = open.upper_bound(layer);
    KeyCounts recorded;
    std::for_each(first, end, [&](const auto& masks) { recorded += masks.second; });
    if (recorded.rows() == 0 || recorded.rows() != attentions.keys.rows()) continue;
    if (std::string fault = recorded.fault_of(attentions.keys); !fault.empty())
      return {std::prev(end)->first, std::move(fault), std::nullopt};
    if (!vague && (recorded.is_vague() || attentions.keys.is_vague())) vague = first->first;
    open.erase(first, end);
  }
  if (!open.empty())
    return {std::nullopt, "the two sides show no softmax of equally many rows there",
            open.begin()->first};
  return {std::nullopt, "only in part: many scores are low, but not low enough to show a mask",
          vague};
}

LOVELY_END_DETAIL
