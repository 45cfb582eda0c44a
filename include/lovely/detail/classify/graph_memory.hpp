// What a tensor's autograd graph keeps alive. No step recurses, since a graph can be very deep.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/saved_tensors.hpp"
#include "lovely/detail/storage/holders.hpp"
#include "lovely/types/graph_memory.hpp"

LOVELY_BEGIN_DETAIL

/// Calls `visit(node)` once for each node from `root` down that is not in `seen`, but not for those
/// of leaves. It goes on below a node if that returns true.
template <class Visit>
void walk_graph(const AutogradNode* root, std::unordered_set<const AutogradNode*>& seen,
                Visit visit) {
  for (std::vector<const AutogradNode*> waiting{root}; !waiting.empty();) {
    const AutogradNode* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || is_leaf_node(*node) || !seen.insert(node).second || !visit(*node))
      continue;
    for (const auto& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
}

/// The number of nodes, and the sequence number of the oldest.
struct GraphExtent {
  int64_t nodes = 0;
  uint64_t oldest = UINT64_MAX;
};

inline GraphExtent extent_of_graph(const AutogradNode* root) {
  GraphExtent extent;
  std::unordered_set<const AutogradNode*> seen;
  walk_graph(root, seen, [&](const AutogradNode& node) {
    extent = {extent.nodes + 1, std::min(extent.oldest, node.sequence_nr())};
    return true;
  });
  return extent;
}

/// Whether it is a parameter or a view of one, which lives with or without the graph.
inline bool is_of_a_leaf(const at::Tensor& t) {
  const at::Tensor base = t.is_view() ? base_of_view(t) : t;
  return base.requires_grad() && stored_node_of(base) == nullptr;
}

/// `root` is the node of `t`. Call it inside `inspect`.
inline GraphMemory graph_memory_of(const at::Tensor& t, const AutogradNode* root) {
  GraphMemory memory{extent_of_graph(root).nodes};
  std::unordered_set<const void*> counted{storage_of(t)};
  std::unordered_set<const AutogradNode*> seen;
  walk_graph(root, seen, [&](const AutogradNode& node) {
    const SavedTensors saved = [&] {
      const GraphScope scope;
      return saved_tensors_of(node);
    }();
    memory.unread_nodes += saved.state == SavedTensors::State::Unknown ? 1 : 0;
    for (const at::Tensor& tensor : saved.tensors) {
      if (is_of_a_leaf(tensor)) continue;
      for (const at::Tensor& holder : memory_holders(tensor)) {
        if (counted.insert(storage_of(holder)).second)
          memory.saved_bytes += holder.storage().nbytes();
      }
    }
    // The backward pass has gone on to all below it, each of which would cost an exception.
    return saved.state != SavedTensors::State::Released;
  });
  return memory;
}

LOVELY_END_DETAIL
