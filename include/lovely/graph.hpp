// The autograd graph behind a tensor.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/summarize.hpp"

namespace lovely {

/// Settings of `graph`; both from 1.
struct GraphOptions {
  int64_t max_nodes = 200;
  int64_t max_depth = 32;
};

/// What `graph` returns. It keeps neither the graph nor any tensor alive.
struct Graph {
  struct Node {
    std::string name;
    /// 0 for the root. A node's parent is the last one before it with a smaller depth.
    int64_t depth = 0;
    /// The tensor, if the node accumulates a leaf's gradient.
    std::optional<Summary> leaf;
    /// The index of the entry that shows this node, if it is not this one.
    std::optional<int64_t> same_as;
    /// Some of its inputs are left out.
    bool is_cut = false;
  };

  Summary root;
  /// In depth-first order; empty for a leaf.
  std::vector<Node> nodes;
  int64_t omitted_nodes = 0;
  /// How to print it.
  Options options;
};

/// The nodes that `t.backward()` would run, as a tree with its leaves summarized.
///
///     std::cout << lovely::graph(loss) << '\n';
///
/// Visits each node once, without recursion. Throws c10::Error if an option is out of range.
LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& options = {});

/// The tensor's line, and below it the tree. A shared node is numbered, and shown once.
LOVELY_API std::string to_string(const Graph& graph);

/// One strict JSON object, keyed by the names of the fields.
LOVELY_API std::string to_json(const Graph& graph);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Graph& graph);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::Graph> : lovely::detail::FormatsAsString<lovely::Graph> {};

#if LOVELY_DEFINITIONS
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_map>
#include <unordered_set>

#include "lovely/detail/format/graph_text.hpp"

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

namespace lovely {

LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& options) {
  detail::check_at_least("graph", "max_nodes", options.max_nodes, 1);
  detail::check_at_least("graph", "max_depth", options.max_depth, 1);
  Graph result{summarize(t), {}, 0, default_options()};
  // Summarizing has rebuilt the node of a stale view, or found that it cannot be.
  if (!result.root.grad_fn.empty() && result.root.grad_fn != "Invalid") {
    detail::add_nodes(result, t.grad_fn().get(), options);
  }
  return result;
}

LOVELY_API std::string to_string(const Graph& graph) { return detail::graph_text(graph); }

LOVELY_API std::string to_json(const Graph& graph) { return detail::graph_json(graph).text; }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Graph& graph) {
  return detail::write_colored(stream, graph);
}

}  // namespace lovely
#endif
