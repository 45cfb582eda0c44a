// What `describe` returns: a tensor's layout and memory. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/types/graph_memory.hpp"

namespace lovely {

/// What `describe` returns. An empty field does not exist for this kind of tensor.
struct Description {
  bool defined = false;
  /// Why the values could not be read, if that is known without trying.
  std::string unreadable_reason;

  /// May hold kVariableSize.
  std::vector<int64_t> shape;
  std::optional<std::vector<int64_t>> strides;
  std::optional<int64_t> storage_offset;
  std::optional<int64_t> dim;
  std::optional<int64_t> numel;
  std::string dtype;
  int element_size = 0;

  /// Bytes of the logical elements, were they dense. Saturates at 2^64 - 1.
  std::optional<uint64_t> logical_bytes;
  /// Bytes of the whole storage, which this tensor keeps alive.
  std::optional<uint64_t> storage_bytes;
  /// The share of those that it uses, from 0 to 1. An upper bound where strides overlap.
  std::optional<double> storage_share;
  /// The first element, or null.
  const void* data_ptr = nullptr;

  std::string device;
  std::string layout;
  /// "contiguous_format", "channels_last" or "channels_last_3d"; "" if it is none of them.
  std::string memory_format;

  bool is_contiguous = false;
  bool is_view = false;
  bool is_pinned = false;
  bool is_conj = false;
  bool is_neg = false;
  bool is_complex = false;
  bool is_floating_point = false;
  bool requires_grad = false;
  bool is_leaf = false;
  /// LibTorch has not allocated its memory, as with `from_blob`, so its owner can change or free
  /// it.
  bool is_borrowed = false;
  /// What its autograd graph keeps alive, if it has one.
  std::optional<GraphMemory> graph;
};

/// A table with one fact a line; no final newline.
[[nodiscard]] LOVELY_API std::string to_string(const Description& description);

/// One strict JSON object on one line, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const Description& description);

/// Writes the table.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Description& description);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Description)

#if LOVELY_DEFINITIONS
#include "lovely/detail/describe/json-inl.hpp"
#include "lovely/detail/describe/text-inl.hpp"
#endif
