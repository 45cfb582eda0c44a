// The JSON of what lovely/types/graph.hpp declares. Users store it: keys may only be added.
#pragma once

#include <string>

#include "lovely/detail/format/graph_memory.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/types/graph.hpp"

LOVELY_BEGIN_DETAIL

inline Json graph_json(const Graph& graph) {
  const auto node_json = [](const Graph::Node& node) {
    return Json::object({{"name", node.name},
                         {"depth", node.depth},
                         {"leaf", node.leaf ? json(*node.leaf) : Json()},
                         {"same_as", node.same_as},
                         {"is_cut", node.is_cut},
                         {"shapes", Json::array(node.shapes,
                                                [](const std::vector<int64_t>& shape) {
                                                  return Json::array(shape);
                                                })},
                         {"parameter", string_or_null(node.parameter)}});
  };
  return Json::object({
      {"version", kJsonVersion},
      {"root", json(graph.root)},
      {"nodes", Json::array(graph.nodes, node_json)},
      {"omitted_nodes", graph.omitted_nodes},
      {"memory", graph_memory_json(graph.memory)},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const Graph& graph) { return detail::graph_json(graph).text; }

}  // namespace lovely
