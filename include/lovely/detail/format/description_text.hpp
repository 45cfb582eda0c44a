// A Description as a table and as JSON. Included by description.hpp, after the struct.
#pragma once

#include <fmt/format.h>

#include <string>

#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/summary_json.hpp"

LOVELY_BEGIN_DETAIL

/// "40000 (39.1 KiB)".
inline std::string bytes_both_ways(ByteCount bytes) {
  return all_digits(bytes) + (bytes < 1024 ? "" : " (" + bytes_text(bytes) + ')');
}

inline std::string description_flags(const Description& it) {
  std::string flags;
  for (const auto& [is_set, name] :
       {std::pair{it.is_contiguous, "contiguous"}, std::pair{it.is_view, "view"},
        std::pair{it.is_pinned, "pinned"}, std::pair{it.is_conj, "conjugate"},
        std::pair{it.is_neg, "negative"}, std::pair{it.is_complex, "complex"},
        std::pair{it.is_floating_point, "floating"}, std::pair{it.requires_grad, "requires_grad"},
        std::pair{it.is_leaf, "leaf"}}) {
    if (is_set) add_field(flags, name);
  }
  return flags;
}

inline std::string description_table(const Description& it) {
  if (!it.defined) return "tensor undefined";
  const DefaultFloatEnvironment environment;
  std::string text;
  const auto row = [&](const char* name, const std::string& value) {
    if (!value.empty()) text += fmt::format("{}{:<16}{}", text.empty() ? "" : "\n", name, value);
  };
  if (it.dim) row("shape", shape_text(it.shape));
  if (it.strides) row("strides", shape_text(*it.strides));
  if (it.storage_offset) row("storage offset", std::to_string(*it.storage_offset));
  if (it.dim) row("dimensions", std::to_string(*it.dim));
  if (it.numel) row("count", std::to_string(*it.numel));
  row("dtype", it.dtype);
  row("element size", std::to_string(it.element_size));
  if (it.logical_bytes) {
    row("logical bytes",
        bytes_both_ways(exact_bytes(*it.logical_bytes, it.numel, it.element_size)));
  }
  if (it.storage_bytes) row("storage bytes", bytes_both_ways(*it.storage_bytes));
  if (it.storage_share) row("share in use", fmt::format("{:.4g}%", *it.storage_share * 100));
  if (it.data_ptr != nullptr) row("data pointer", fmt::format("{}", it.data_ptr));
  row("device", it.device);
  row("layout", it.layout);
  row("memory format", it.memory_format);
  row("flags", description_flags(it));
  row("unreadable", printable(it.unreadable_reason, false));
  return text;
}

inline Json description_json(const Description& it) {
  return Json::object({
      {"version", kJsonVersion},
      {"defined", it.defined},
      {"unreadable_reason", string_or_null(it.unreadable_reason)},
      {"shape", it.dim ? shape_json(it.shape) : Json()},
      {"strides", it.strides ? Json::array(*it.strides) : Json()},
      {"storage_offset", it.storage_offset},
      {"dim", it.dim},
      {"numel", it.numel},
      {"dtype", string_or_null(it.dtype)},
      {"element_size", it.defined ? Json(it.element_size) : Json()},
      {"logical_bytes", bytes_json(it.logical_bytes, it.numel, it.element_size)},
      {"storage_bytes", it.storage_bytes},
      {"storage_share", it.storage_share},
      {"data_ptr", it.data_ptr != nullptr ? Json(fmt::format("{}", it.data_ptr)) : Json()},
      {"device", string_or_null(it.device)},
      {"layout", string_or_null(it.layout)},
      {"memory_format", string_or_null(it.memory_format)},
      {"is_contiguous", it.is_contiguous},
      {"is_view", it.is_view},
      {"is_pinned", it.is_pinned},
      {"is_conj", it.is_conj},
      {"is_neg", it.is_neg},
      {"is_complex", it.is_complex},
      {"is_floating_point", it.is_floating_point},
      {"requires_grad", it.requires_grad},
      {"is_leaf", it.is_leaf},
  });
}

LOVELY_END_DETAIL
