// Finds the storages in which a tensor's memory lies.
#pragma once

#include <ATen/core/Tensor.h>

#include <exception>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/components.hpp"

LOVELY_BEGIN_DETAIL

inline bool has_sparse_layout(const at::Tensor& t) {
  return storage_of(t) == nullptr && !is_python_subclass(t) && t.layout() != c10::kStrided &&
         !t.is_mkldnn();
}

/// False for an empty storage, and for that of a meta tensor or a wrapper.
inline bool holds_memory(const at::Tensor& t) {
  const c10::StorageImpl* storage = storage_of(t);
  try {
    return storage != nullptr && has_real_storage(t) && storage->data() != nullptr &&
           storage->nbytes() > 0;
  } catch (const std::exception&) {
    return false;  // A fake tensor refuses its pointer.
  }
}

/// The tensors that hold its memory: itself, or the parts of a sparse one. For that it runs
/// operators.
inline c10::SmallVector<at::Tensor, 3> memory_holders(const at::Tensor& t) {
  c10::SmallVector<at::Tensor, 3> holders;
  if (holds_memory(t)) holders.push_back(t);
  if (!has_sparse_layout(t)) return holders;
  for (const auto& member : sparse_members(t)) {
    if (holds_memory(member.second)) holders.push_back(member.second);
  }
  return holders;
}

LOVELY_END_DETAIL
