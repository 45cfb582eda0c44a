// Finds the strides and the storage of each kind of tensor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/types/describe.hpp"

LOVELY_BEGIN_DETAIL

/// The bytes of a strided tensor's distinct elements.
inline double bytes_in_use(const at::Tensor& t) {
  if (t.numel() == 0) return 0;
  Wide count = 1;
  for (int64_t dim = 0; dim < t.dim(); ++dim) count *= t.stride(dim) == 0 ? 1 : t.size(dim);
  const auto [first, last] = extent_of(t);
  const int packed = dtype_of(t).elements_per_byte();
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

/// Only an accelerator pins memory. LibTorch asks it through statics, which may be gone at exit.
inline bool is_in_pinned_memory(const at::Tensor& t) {
  const auto is_linked = [](c10::DeviceType type) { return backend_of(type) != nullptr; };
  return t.is_cpu() && !is_thread_ending() &&
         std::any_of(std::begin(kAccelerators), std::end(kAccelerators), is_linked) &&
         view_of_storage(t, c10::kByte, {1}, {1}, 0).is_pinned();
}

/// `members` are the dense tensors that hold the data, of which this one uses `used` bytes.
inline void describe_storage(Description& description, const Tensors& members, double used) {
  uint64_t held = 0;
  for (const at::Tensor& member : members) {
    if (!has_real_storage(member) || member.storage().device().is_meta()) return;
    if (member.storage().data() != nullptr || file_data_of(member) != nullptr)
      held += member.storage().nbytes();
    if (member.storage().data() == nullptr && is_python_subclass(member)) return;
  }
  description.storage_bytes = held;
  description.is_borrowed = std::any_of(members.begin(), members.end(), is_borrowed);
  if (held == 0 || !description.unreadable_reason.empty()) return;
  description.storage_share = std::min(1.0, used / static_cast<double>(held));
  if (members.size() > 1 || file_data_of(members[0]) != nullptr) return;
  const at::Tensor& t = members[0];
  description.data_ptr = first_element(t);
  description.is_pinned = is_in_pinned_memory(t);
}

inline void describe_memory(Description& description, const Classified& classified) {
  const Kind kind = classified.facts.kind;
  const at::Tensor& t = classified.tensor;
  const auto logical = static_cast<double>(description.logical_bytes.value_or(0));
  if (classified.facts.is_strided()) {
    describe_strides(description, t);
    describe_storage(description, {t}, bytes_in_use(t));
  } else if (kind == Kind::Nested && is_python_subclass(t)) {
    const Jagged jagged(t);
    description.is_contiguous = !jagged.lengths.defined() && jagged.values.is_contiguous();
    describe_storage(description, {jagged.values}, logical);
  } else if (kind == Kind::Nested) {
    description.is_contiguous = t.is_contiguous();
    describe_storage(description, {t}, logical);
  } else if (kind == Kind::Sparse && !is_python_subclass(t)) {
    Tensors members;
    double used = 0;
    for (const auto& member : sparse_members(t)) {
      members.push_back(member.second);
      used += bytes_in_use(member.second);
    }
    describe_storage(description, members, used);
  }
}

LOVELY_END_DETAIL
