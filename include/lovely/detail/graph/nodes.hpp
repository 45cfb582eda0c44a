// Lays the autograd graph out as a tree. No step recurses, since a graph can be very deep.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/types/graph.hpp"

LOVELY_BEGIN_DETAIL

struct NodePlace {
  /// The least depth at which it is met.
  int64_t depth = 0;
  /// The length of the longest path below it.
  int64_t height = 0;
  int64_t unvisited_parents = 0;
};

inline std::unordered_map<const AutogradNode*, NodePlace> places_below(const AutogradNode* root) {
  std::unordered_map<const AutogradNode*, NodePlace> places{{root, {}}};
  std::vector<const AutogradNode*> order{root};
  for (size_t i = 0; i < order.size(); ++i) {
    const NodePlace below{places[order[i]].depth + 1};
    for (const AutogradNode* next : next_nodes(*order[i])) {
      const auto [entry, is_new] = places.emplace(next, below);
      ++entry->second.unvisited_parents;
      if (is_new) order.push_back(next);
    }
  }
  // In this second order, each node comes after all of its parents.
  order = {root};
  for (size_t i = 0; i < order.size(); ++i) {
    for (const AutogradNode* next : next_nodes(*order[i])) {
      if (--places[next].unvisited_parents == 0) order.push_back(next);
    }
  }
  for (size_t i = order.size(); i-- > 0;) {
    int64_t& height = places[order[i]].height;
    for (const AutogradNode* next : next_nodes(*order[i]))
      height = std::max(height, places[next].height + 1);
  }
  return places;
}

/// The tensors that are yet to be summarized, each with the index of its entry in the graph.
using Leaves = std::vector<std::pair<size_t, at::Tensor>>;

inline Leaves add_nodes(Graph& graph, const AutogradNode* root, const GraphOptions& limits) {
  struct Visit {
    const AutogradNode* node;
    int64_t depth;
    size_t parent;
  };
  Leaves leaves;
  const auto places = places_below(root);
  std::unordered_map<const AutogradNode*, int64_t> shown;
  std::vector<std::pair<size_t, const AutogradNode*>> references;
  for (std::vector<Visit> waiting{{root, 0, 0}}; !waiting.empty();) {
    const Visit visit = waiting.back();
    waiting.pop_back();
    const size_t index = graph.nodes.size();
    if (visit.depth >= limits.max_depth || static_cast<int64_t>(index) >= limits.max_nodes) {
      graph.nodes[visit.parent].is_cut = true;
      continue;
    }
    const NodeFacts facts = node_facts(*visit.node);
    Graph::Node& entry = graph.nodes.emplace_back();
    entry.name = facts.leaf.defined() ? "leaf" : facts.name;
    entry.depth = visit.depth;
    entry.shapes = facts.shapes;
    // A node that would be cut short here waits for its shallowest place.
    const NodePlace& place = places.at(visit.node);
    const bool waits = visit.depth > place.depth && visit.depth + place.height >= limits.max_depth;
    if (waits || !shown.emplace(visit.node, index).second) {
      references.emplace_back(index, visit.node);
      continue;
    }
    if (facts.leaf.defined()) leaves.emplace_back(index, facts.leaf);
    const std::vector<const AutogradNode*> next = next_nodes(*visit.node);
    for (auto node = next.rbegin(); node != next.rend(); ++node) {
      waiting.push_back({*node, visit.depth + 1, index});
    }
  }
  for (const auto& [index, node] : references) {
    // If max_nodes came before a node's place, its first mention has to do.
    const auto [entry, is_first_mention] = shown.emplace(node, index);
    if (is_first_mention) {
      graph.nodes[index].is_cut = true;
    } else {
      graph.nodes[index].same_as = entry->second;
    }
  }
  graph.omitted_nodes = static_cast<int64_t>(places.size() - shown.size());
  return leaves;
}

LOVELY_END_DETAIL
