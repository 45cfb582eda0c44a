// A Description as a table, and a DeviceMemory as a line.
#pragma once

#include <fmt/format.h>

#include <ostream>
#include <string>
#include <utility>

#include "lovely/detail/format/graph_memory.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/types/describe.hpp"
#include "lovely/types/device_memory.hpp"

LOVELY_BEGIN_DETAIL

/// The exact count and the rounded size, as in "40000 (39.1 KiB)".
inline std::string bytes_both_ways(ByteCount bytes) {
  return all_digits(bytes) + (bytes < 1024 ? "" : " (" + bytes_text(bytes) + ')');
}

inline std::string description_flags(const Description& description) {
  std::string flags;
  for (const auto& [is_set, name] :
       {std::pair{description.is_contiguous, "contiguous"}, std::pair{description.is_view, "view"},
        std::pair{description.is_pinned, "pinned"}, std::pair{description.is_borrowed, "borrowed"},
        std::pair{description.is_conj, "conjugate"}, std::pair{description.is_neg, "negative"},
        std::pair{description.is_complex, "complex"},
        std::pair{description.is_floating_point, "floating"},
        std::pair{description.requires_grad, "requires_grad"},
        std::pair{description.is_leaf, "leaf"}}) {
    if (is_set) add_field(flags, name);
  }
  return flags;
}

inline std::string description_table(const Description& description) {
  if (!description.defined) return "tensor undefined";
  const DefaultFloatEnvironment environment;
  std::string text;
  const auto row = [&](const char* name, const std::string& value) {
    if (!value.empty()) text += fmt::format("{}{:<16}{}", text.empty() ? "" : "\n", name, value);
  };
  if (description.dim) row("shape", shape_text(description.shape));
  if (description.strides) row("strides", shape_text(*description.strides));
  if (description.storage_offset)
    row("storage offset", std::to_string(*description.storage_offset));
  if (description.dim) row("dimensions", std::to_string(*description.dim));
  if (description.numel) row("count", std::to_string(*description.numel));
  row("dtype", description.dtype);
  row("element size", std::to_string(description.element_size));
  if (description.logical_bytes) {
    row("logical bytes", bytes_both_ways(exact_bytes(*description.logical_bytes, description.numel,
                                                     description.element_size)));
  }
  if (description.storage_bytes) row("storage bytes", bytes_both_ways(*description.storage_bytes));
  if (description.storage_share)
    row("share in use", fmt::format("{:.4g}%", *description.storage_share * 100));
  if (description.graph) row("graph keeps", graph_memory_text(*description.graph));
  if (description.data_ptr != nullptr) row("data pointer", fmt::format("{}", description.data_ptr));
  row("device", description.device);
  row("layout", description.layout);
  row("memory format", description.memory_format);
  row("flags", description_flags(description));
  row("unreadable", printable(description.unreadable_reason, false));
  return text;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Description& description) {
  return detail::description_table(description);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Description& description) {
  return detail::write_text(stream, to_string(description));
}

LOVELY_API std::string to_string(const DeviceMemory& memory) {
  const auto text = [](int64_t bytes) { return detail::bytes_text(static_cast<uint64_t>(bytes)); };
  return "allocated=" + text(memory.allocated) + " peak=" + text(memory.peak) +
         " reserved=" + text(memory.reserved);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const DeviceMemory& memory) {
  return detail::write_text(stream, to_string(memory));
}

}  // namespace lovely
