// Walks the autograd graph. Included by graph.hpp, after its types.
#pragma once

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "lovely/summarize.hpp"

LOVELY_BEGIN_DETAIL

using AutogradNode = torch::autograd::Node;

inline int64_t count_nodes(const AutogradNode* root) {
  std::unordered_set<const AutogradNode*> seen{root};
  for (std::vector<const AutogradNode*> waiting{root}; !waiting.empty();) {
    const AutogradNode* node = waiting.back();
    waiting.pop_back();
    for (const auto& edge : node->next_edges()) {
      if (edge.function && seen.insert(edge.function.get()).second)
        waiting.push_back(edge.function.get());
    }
  }
  return static_cast<int64_t>(seen.size());
}

inline void add_nodes(Graph& graph, const AutogradNode* root, const GraphOptions& limits) {
  struct Visit {
    const AutogradNode* node;
    int64_t depth;
    size_t parent;
  };
  std::unordered_map<const AutogradNode*, int64_t> shown;
  for (std::vector<Visit> waiting{{root, 0, 0}}; !waiting.empty();) {
    const Visit visit = waiting.back();
    waiting.pop_back();
    const size_t index = graph.nodes.size();
    if (visit.depth >= limits.max_depth || static_cast<int64_t>(index) >= limits.max_nodes) {
      graph.nodes[visit.parent].is_cut = true;
      continue;
    }
    Graph::Node& entry = graph.nodes.emplace_back();
    entry.name = visit.node->name();
    entry.depth = visit.depth;
    const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(visit.node);
    if (leaf != nullptr) entry.name = "leaf";
    if (const auto [first, is_new] = shown.emplace(visit.node, index); !is_new) {
      entry.same_as = first->second;
      continue;
    }
    if (leaf != nullptr) entry.leaf = summarize(leaf->variable);
    const auto& edges = visit.node->next_edges();
    for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
      if (edge->function) waiting.push_back({edge->function.get(), visit.depth + 1, index});
    }
  }
  graph.omitted_nodes = count_nodes(root) - static_cast<int64_t>(shown.size());
}

LOVELY_END_DETAIL
