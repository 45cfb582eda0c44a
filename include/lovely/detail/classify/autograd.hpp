// Reads a tensor's place in the autograd graph.
#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/scopes.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

using AutogradNode = torch::autograd::Node;

/// Only the nodes that accumulate a leaf's gradient have this number.
inline bool is_leaf_node(const AutogradNode& node) { return node.sequence_nr() == UINT64_MAX; }

struct AutogradFacts {
  Summary::Grad state = Summary::Grad::NotRequired;
  /// The node that made the tensor, which keeps it alive. Null for a leaf or an invalid view.
  const AutogradNode* node = nullptr;
  std::string node_name;
  /// Defined if the state is Present.
  at::Tensor grad;
  /// Also true for a parameter that was frozen after a backward pass.
  bool is_leaf_with_gradient = false;
};

/// Never throws.
inline AutogradFacts autograd_facts(const at::Tensor& t) {
  AutogradFacts facts;
  if (!t.defined()) return facts;
  if (!t.requires_grad()) {
    facts.is_leaf_with_gradient = t.grad().defined();
    return facts;
  }
  try {
    const GraphScope scope;
    facts.node = t.grad_fn().get();
    if (facts.node != nullptr) facts.node_name = facts.node->name();
  } catch (const std::exception&) {
    facts.node_name = "Invalid";  // This is PyTorch's word for a view that it refuses to rebuild.
  }
  if (!t.is_leaf() && !t.retains_grad()) {
    facts.state = Summary::Grad::NonLeaf;
    return facts;
  }
  facts.grad = t.grad();
  facts.state = facts.grad.defined() ? Summary::Grad::Present : Summary::Grad::None;
  facts.is_leaf_with_gradient = t.is_leaf() && facts.grad.defined();
  return facts;
}

/// The forward-mode gradient; undefined if there is none, or if it is a view's and cannot be had.
inline at::Tensor tangent_of(const at::Tensor& t) {
  if (!t.defined()) return {};
  try {
    const GraphScope scope;
    return forward_gradient(t);
  } catch (const std::exception&) {
    return {};
  }
}

LOVELY_END_DETAIL
