// Steps through the autograd graph. Apart from autograd.hpp, because its one include is slow.
#pragma once

#include <string>
#include <vector>

#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/config.hpp"

// It brings the older vmap's header, which must follow those of libtorch/internals.hpp.
#include <torch/csrc/autograd/functions/accumulate_grad.h>

LOVELY_BEGIN_DETAIL

struct NodeFacts {
  std::string name;
  /// The tensor whose gradient the node accumulates; undefined for any other node.
  at::Tensor leaf;
  /// Of each result of its forward call. Empty where that is not a plain list of sizes.
  std::vector<std::vector<int64_t>> shapes = {};
};

/// The tensor whose gradient the node accumulates; undefined for any other node.
inline at::Tensor leaf_of(const AutogradNode& node) {
  using torch::autograd::AccumulateGrad;
  const auto* accumulator =
      is_leaf_node(node) ? dynamic_cast<const AccumulateGrad*>(&node) : nullptr;
  return accumulator != nullptr ? accumulator->variable : at::Tensor();
}

/// Undefined if it has none.
inline at::Tensor gradient_of_leaf(const at::Tensor& leaf) { return leaf.grad(); }

inline NodeFacts node_facts(const AutogradNode& node) {
  NodeFacts facts{node.name(), leaf_of(node)};
  for (uint32_t i = 0; i < node.num_inputs(); ++i) {
    if (node.input_metadata(i).is_nested_tensor()) return {facts.name, facts.leaf};
    std::vector<int64_t>& shape = facts.shapes.emplace_back();
    for (const c10::SymInt& size : node.input_metadata(i).shape_as_dim_vector())
      shape.push_back(size.maybe_as_int().value_or(-1));
  }
  return facts;
}

/// The nodes that receive this one's gradients, in the order of its forward inputs.
inline std::vector<const AutogradNode*> next_nodes(const AutogradNode& node) {
  std::vector<const AutogradNode*> next;
  for (const auto& edge : node.next_edges()) {
    if (edge.function) next.push_back(edge.function.get());
  }
  return next;
}

LOVELY_END_DETAIL
