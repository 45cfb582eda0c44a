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
#include "lovely/detail/format/graph_text.hpp"
#include "lovely/detail/graph.hpp"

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
