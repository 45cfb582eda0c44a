// The JSON of a Description and of a DeviceMemory. Users store it: keys may only be added.
#pragma once

#include <fmt/format.h>

#include <string>

#include "lovely/detail/format/graph_memory.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/types/describe.hpp"
#include "lovely/types/device_memory.hpp"

LOVELY_BEGIN_DETAIL

inline Json description_json(const Description& description) {
  return Json::object({
      {"version", kJsonVersion},
      {"defined", description.defined},
      {"unreadable_reason", string_or_null(description.unreadable_reason)},
      {"shape", description.dim ? shape_json(description.shape) : Json()},
      {"strides", description.strides ? Json::array(*description.strides) : Json()},
      {"storage_offset", description.storage_offset},
      {"dim", description.dim},
      {"numel", description.numel},
      {"dtype", string_or_null(description.dtype)},
      {"element_size", description.defined ? Json(description.element_size) : Json()},
      {"logical_bytes",
       bytes_json(description.logical_bytes, description.numel, description.element_size)},
      {"storage_bytes", description.storage_bytes},
      {"storage_share", description.storage_share},
      {"data_ptr",
       description.data_ptr != nullptr ? Json(fmt::format("{}", description.data_ptr)) : Json()},
      {"device", string_or_null(description.device)},
      {"layout", string_or_null(description.layout)},
      {"memory_format", string_or_null(description.memory_format)},
      {"is_contiguous", description.is_contiguous},
      {"is_view", description.is_view},
      {"is_pinned", description.is_pinned},
      {"is_conj", description.is_conj},
      {"is_neg", description.is_neg},
      {"is_complex", description.is_complex},
      {"is_floating_point", description.is_floating_point},
      {"requires_grad", description.requires_grad},
      {"is_leaf", description.is_leaf},
      {"is_borrowed", description.is_borrowed},
      {"graph", graph_memory_json(description.graph)},
  });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_json(const Description& description) {
  return detail::description_json(description).text;
}

LOVELY_API std::string to_json(const DeviceMemory& memory) {
  return detail::Json::object({{"version", detail::kJsonVersion},
                               {"allocated", memory.allocated},
                               {"peak", memory.peak},
                               {"reserved", memory.reserved}})
      .text;
}

}  // namespace lovely
