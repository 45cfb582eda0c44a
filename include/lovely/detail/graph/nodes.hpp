// Lays the autograd graph out as a tree. No step recurses, since a graph can be very deep.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/types/graph.hpp"

LOVELY_BEGIN_DETAIL

inline int64_t count_nodes(const AutogradNode* root) {
  std::unordered_set<const AutogradNode*> seen{root};
  for (std::vector<const AutogradNode*> waiting{root}; !waiting.empty();) {
    const AutogradNode* node = waiting.back();
    waiting.pop_back();
    for (const AutogradNode* next : next_nodes(*node)) {
      if (seen.insert(next).second) waiting.push_back(next);
    }
  }
  return static_cast<int64_t>(seen.size());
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
  std::unordered_map<const AutogradNode*, int64_t> shown;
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
    if (const auto [first, is_new] = shown.emplace(visit.node, index); !is_new) {
      entry.same_as = first->second;
      continue;
    }
    if (facts.leaf.defined()) leaves.emplace_back(index, facts.leaf);
    const std::vector<const AutogradNode*> next = next_nodes(*visit.node);
    for (auto node = next.rbegin(); node != next.rend(); ++node) {
      waiting.push_back({*node, visit.depth + 1, index});
    }
  }
  graph.omitted_nodes = count_nodes(root) - static_cast<int64_t>(shown.size());
  return leaves;
}

LOVELY_END_DETAIL
