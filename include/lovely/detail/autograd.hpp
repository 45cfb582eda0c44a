// Reads a tensor's place in the autograd graph.
#pragma once

#include <c10/core/InferenceMode.h>

#include <exception>
#include <string>

#include "lovely/detail/scopes.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

struct AutogradFacts {
  Summary::Grad state = Summary::Grad::NotRequired;
  std::string grad_fn;
  at::Tensor grad;
};

/// grad_fn() rebuilds the node of a view whose base has changed, by replaying the view. With
/// autograd's keys excluded, as they are in inference mode, that would cut the view off for good.
class GraphScope {
  c10::InferenceMode inference_{false};
  c10::impl::ForceDispatchKeyGuard keys_{fresh_dispatch_keys()};
  NoPythonModes python_;
};

/// Never throws. Call it in a QuietScope.
inline AutogradFacts autograd_facts(const at::Tensor& t) {
  AutogradFacts facts;
  if (!t.defined() || !t.requires_grad()) return facts;
  try {
    const GraphScope scope;
    if (const auto& node = t.grad_fn()) facts.grad_fn = node->name();
  } catch (const std::exception&) {
    facts.grad_fn = "Invalid";  // PyTorch's word for a view that it refuses to rebuild.
  }
  if (!t.is_leaf() && !t.retains_grad()) {
    facts.state = Summary::Grad::NonLeaf;
    return facts;
  }
  facts.grad = t.grad();
  facts.state = facts.grad.defined() ? Summary::Grad::Present : Summary::Grad::None;
  return facts;
}

/// The forward-mode gradient; undefined if there is none, or if it is a view's and cannot be had.
inline at::Tensor tangent_of(const at::Tensor& t) {
  try {
    const GraphScope scope;
    return t._fw_grad(0);
  } catch (const std::exception&) {
    return {};
  }
}

LOVELY_END_DETAIL
