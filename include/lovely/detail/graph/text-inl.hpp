// A graph as text.
#pragma once

#include <fmt/format.h>

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "lovely/detail/format/graph_memory.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/types/graph.hpp"

LOVELY_BEGIN_DETAIL

/// For each node, whether a sibling follows it.
inline std::vector<bool> later_siblings(const std::vector<Graph::Node>& nodes) {
  std::vector<bool> result(nodes.size());
  std::vector<bool> seen_at_depth;
  for (size_t i = nodes.size(); i-- > 0;) {
    seen_at_depth.resize(static_cast<size_t>(nodes[i].depth) + 1);
    result[i] = seen_at_depth.back();
    seen_at_depth.back() = true;
  }
  return result;
}

inline std::string graph_text(const Graph& graph) {
  Report report(graph.options);
  report.add(report.line(graph.root));
  std::map<int64_t, int> labels;
  for (const Graph::Node& node : graph.nodes) {
    if (node.same_as) labels[*node.same_as] = 0;
  }
  int count = 0;
  for (auto& label : labels) label.second = ++count;

  const bool ascii = graph.options.ascii;
  const std::vector<bool> continues = later_siblings(graph.nodes);
  std::vector<const char*> margin;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    margin.resize(static_cast<size_t>(node.depth));
    std::string line = join(margin, "", [](const char* piece) { return piece; });
    line += continues[i] ? (ascii ? "|-" : "├─") : (ascii ? "`-" : "└─");
    margin.push_back(continues[i] ? (ascii ? "| " : "│ ") : "  ");
    line += report.name(node.parameter.empty() ? node.name : node.parameter);
    if (const auto label = labels.find(node.same_as.value_or(i)); label != labels.end()) {
      line += fmt::format(" #{}", label->second);
    }
    if (node.same_as) {
      const bool is_above = *node.same_as < static_cast<int64_t>(i);
      add_field(line, report.writer().muted(is_above ? "(shown above)" : "(shown below)"));
    }
    // A leaf's line has its shape, and a scalar needs none.
    const bool are_scalars = node.shapes.size() == 1 && node.shapes[0].empty();
    if (!node.leaf && !node.same_as && !are_scalars)
      add_field(line, join(node.shapes, ", ",
                           [](const std::vector<int64_t>& shape) { return shape_text(shape); }));
    if (node.leaf) add_field(line, report.line(*node.leaf));
    if (node.is_cut) add_field(line, "...");
    report.add(line);
  }
  if (graph.omitted_nodes > 0) {
    report.add("... " + counted(graph.omitted_nodes, "node") +
               " left out; see max_nodes and max_depth");
  }
  if (graph.memory)
    report.add(report.writer().muted("It keeps " + graph_memory_text(*graph.memory) + '.'));
  return report.text();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Graph& graph) { return detail::graph_text(graph); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Graph& graph) {
  return detail::write_colored(stream, graph);
}

}  // namespace lovely
