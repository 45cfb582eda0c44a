// The definitions of what lovely/graph.hpp declares.
#pragma once

#include "lovely/detail/checks.hpp"
#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/graph/nodes.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/graph.hpp"

namespace lovely {

LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& options) {
  detail::check_at_least("graph", "max_nodes", options.max_nodes, 1);
  detail::check_at_least("graph", "max_depth", options.max_depth, 1);
  Graph result{summarize(t), {}, 0, default_options()};
  const auto leaves = detail::inspect(t, detail::kAutograd, [&](const detail::Subject& subject) {
    const detail::AutogradNode* root = subject.autograd.node;
    return root == nullptr ? detail::Leaves() : detail::add_nodes(result, root, options);
  });
  for (const auto& [index, leaf] : leaves) result.nodes[index].leaf = summarize(leaf);
  return result;
}

}  // namespace lovely
