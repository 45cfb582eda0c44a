// The settings and the result of `graph`. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/graph_memory.hpp"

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
    /// Of each result of its forward call.
    std::vector<std::vector<int64_t>> shapes = {};
    /// The leaf's name in the model, or "".
    std::string parameter = {};
  };

  Summary root;
  /// In depth-first order; empty for a leaf.
  std::vector<Node> nodes;
  int64_t omitted_nodes = 0;
  /// How to print it.
  Options options;
  /// What the whole graph keeps alive; empty for a leaf.
  std::optional<GraphMemory> memory = std::nullopt;
};

/// The tensor's line, and below it the tree. A shared node is numbered, and shown once.
[[nodiscard]] LOVELY_API std::string to_string(const Graph& graph);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const Graph& graph);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Graph& graph);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Graph)

#if LOVELY_DEFINITIONS
#include "lovely/detail/graph/json-inl.hpp"
#include "lovely/detail/graph/text-inl.hpp"
#endif
