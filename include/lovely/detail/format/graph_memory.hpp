// A GraphMemory as text and as JSON.
#pragma once

#include <optional>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/types/graph_memory.hpp"

LOVELY_BEGIN_DETAIL

/// As in "250 MiB of saved tensors, in 41 nodes".
inline std::string graph_memory_text(const GraphMemory& memory) {
  return (memory.unread_nodes > 0 ? "at least " : "") + bytes_text(memory.saved_bytes) +
         " of saved tensors, in " + std::to_string(memory.nodes) +
         (memory.nodes == 1 ? " node" : " nodes");
}

inline Json graph_memory_json(const std::optional<GraphMemory>& memory) {
  if (!memory) return {};
  return Json::object({{"nodes", memory->nodes},
                       {"saved_bytes", memory->saved_bytes},
                       {"unread_nodes", memory->unread_nodes}});
}

LOVELY_END_DETAIL
