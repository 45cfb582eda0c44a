// The autograd nodes of the program's own functions.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

/// By the mangled name of its class: one outside LibTorch's namespace, or one that wraps a function
/// of C++ or of Python.
inline bool is_custom(const AutogradNode& node) {
  std::string_view name = typeid(node).name();
  if (name[0] == '*') name.remove_prefix(1);
  const auto starts_with = [&](std::string_view start) {
    return name.substr(0, start.size()) == start;
  };
  return !starts_with("N5torch") || starts_with("N5torch8autograd7CppNode") ||
         starts_with("N5torch8autograd6PyNode");
}

/// The node of the custom function that returned `t`, or null. It rebuilds no view's node.
inline const AutogradNode* custom_maker_of(const at::Tensor& t) {
  const AutogradNode* node = stored_node_of(t);
  return node != nullptr && is_custom(*node) ? node : nullptr;
}

/// "Square" for the node "torch::autograd::CppNode<Square>".
inline std::string custom_function_name(const std::string& node) {
  constexpr std::string_view kStart = "torch::autograd::CppNode<";
  if (node.rfind(kStart, 0) != 0) return node;
  const size_t last = node.find_last_not_of(' ', node.size() - 2);
  return node.substr(kStart.size(), last + 1 - kStart.size());
}

/// A node does not keep its inputs, but those that are leaves can be reached from it.
inline std::vector<at::Tensor> leaf_inputs_of(const AutogradNode& node) {
  std::vector<at::Tensor> leaves;
  for (const AutogradNode* next : next_nodes(node)) leaves.push_back(node_facts(*next).leaf);
  return leaves;
}

LOVELY_END_DETAIL
