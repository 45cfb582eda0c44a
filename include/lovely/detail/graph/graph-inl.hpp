// The definitions of what lovely/graph.hpp declares.
#pragma once

#include <string>
#include <unordered_map>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/classify/autograd.hpp"
#include "lovely/detail/classify/graph_memory.hpp"
#include "lovely/detail/graph/nodes.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/graph.hpp"

namespace lovely {

LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& options) {
  return graph(t, options, default_options());
}

LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& limits, const Options& options) {
  return detail::graph_of(t, {}, limits, options);
}

LOVELY_API Graph detail::graph_of(const at::Tensor& t, const Contents& model,
                                  const GraphOptions& limits, const Options& options) {
  detail::check_at_least("graph", "max_nodes", limits.max_nodes, 1);
  detail::check_at_least("graph", "max_depth", limits.max_depth, 1);
  const Options shown = detail::report_options("graph", options);
  Graph result{summarize(t, shown), {}, 0, shown};
  const auto leaves = detail::inspect(t, detail::kAutograd, [&](const detail::Subject& subject) {
    const detail::AutogradNode* root = subject.autograd.node;
    if (root != nullptr) result.memory = detail::graph_memory_of(t, root);
    return root == nullptr ? detail::Leaves() : detail::add_nodes(result, root, limits);
  });
  std::unordered_map<const void*, const std::string*> names;
  for (const NamedTensor& named : model.tensors)
    names.emplace(named.tensor.getIntrusivePtr().get(), &named.name);
  for (const auto& [index, leaf] : leaves) {
    result.nodes[index].leaf = summarize(leaf, shown);
    const auto name = names.find(leaf.getIntrusivePtr().get());
    if (name != names.end()) result.nodes[index].parameter = *name->second;
  }
  for (Graph::Node& node : result.nodes) {
    if (node.same_as) node.parameter = result.nodes[static_cast<size_t>(*node.same_as)].parameter;
  }
  return result;
}

}  // namespace lovely
