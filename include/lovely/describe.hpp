// A tensor's layout and memory.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/description.hpp"
#include "lovely/detail/config.hpp"

namespace lovely {

/// Shape, strides, sizes in bytes and flags of any tensor. Reads no values and never throws.
///
///     std::cout << lovely::describe(batch[0]) << '\n';  // Shows that it keeps the batch alive.
LOVELY_API Description describe(const at::Tensor& t);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/classify.hpp"

LOVELY_BEGIN_DETAIL

/// The bytes of a strided tensor's distinct elements.
inline double bytes_in_use(const at::Tensor& t) {
  if (t.numel() == 0) return 0;
  Wide count = 1;
  for (int64_t dim = 0; dim < t.dim(); ++dim) count *= t.stride(dim) == 0 ? 1 : t.size(dim);
  const auto [first, last] = extent_of(t);
  const int packed = t.is_quantized() ? dtype_of(t).packed : 1;
  const Wide stored = (std::min(count, last - first + 1) + packed - 1) / packed;
  return static_cast<double>(stored * t.element_size());
}

inline void describe_strides(Description& description, const at::Tensor& t) {
  description.strides = t.strides().vec();
  description.storage_offset = t.storage_offset();
  description.is_contiguous = t.is_contiguous();
  if (description.is_contiguous) {
    description.memory_format = "contiguous_format";
  } else if (t.is_contiguous(c10::MemoryFormat::ChannelsLast)) {
    description.memory_format = "channels_last";
  } else if (t.is_contiguous(c10::MemoryFormat::ChannelsLast3d)) {
    description.memory_format = "channels_last_3d";
  }
}

inline void describe_storage(Description& description, const Classified& it) {
  const at::Tensor& t = it.tensor;
  const bool python = is_python_subclass(t);
  uint64_t held = 0;
  double used = 0;
  if (it.kind == Kind::Sparse && !python) {
    for (const auto& member : sparse_members(t)) {
      held += member.second.storage().nbytes();
      used += bytes_in_use(member.second);
    }
  } else if (it.kind == Kind::Zeros) {
    description.storage_bytes = 0;
    return;
  } else if (has_real_storage(t) && !(python && t.storage().data() == nullptr)) {
    held = t.storage().nbytes();
    const bool nested = it.kind == Kind::Nested;
    used = nested ? static_cast<double>(it.facts.nbytes.value_or(0)) : bytes_in_use(t);
    if (it.facts.state != Summary::State::Unreadable && t.storage().data() != nullptr) {
      description.data_ptr = first_element(t);
      description.is_pinned = t.is_cpu() && !python && !nested && t.is_pinned();
    }
  } else {
    return;
  }
  description.storage_bytes = held;
  if (held > 0 && it.facts.state != Summary::State::Unreadable) {
    description.storage_share = std::min(1.0, used / static_cast<double>(held));
  }
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Description describe(const at::Tensor& t) {
  Description description;
  if (!t.defined()) return description;
  const detail::QuietScope quiet;
  detail::Classified it = detail::classify(t);
  Summary& facts = it.facts;
  if (facts.numel) detail::set_count(facts, *facts.numel);
  description.defined = true;
  description.unreadable = facts.reason;
  description.shape = facts.shape;
  description.dim = static_cast<int64_t>(facts.shape.size());
  description.numel = facts.numel;
  description.dtype = facts.dtype;
  description.element_size = facts.element_size;
  description.nbytes = facts.nbytes;
  description.device = facts.device;
  description.layout = facts.layout;
  description.is_view = t.is_view();
  description.is_conj = t.is_conj();
  description.is_neg = t.is_neg();
  description.is_complex = t.is_complex();
  description.is_floating_point = t.is_floating_point();
  description.requires_grad = t.requires_grad();
  description.is_leaf = t.is_leaf();
  if (!facts.numel) return description;  // Asking a symbolic tensor more would add guards.

  const detail::RawOperatorScope raw;
  detail::attempt(facts, [&] {
    if (facts.layout == "strided") detail::describe_strides(description, it.tensor);
    if (it.kind == detail::Kind::Nested && !detail::is_python_subclass(it.tensor)) {
      description.is_contiguous = it.tensor.is_contiguous();
    }
    detail::describe_storage(description, it);
  });
  return description;
}

}  // namespace lovely
#endif
