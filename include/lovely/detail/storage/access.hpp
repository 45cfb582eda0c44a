// Direct access to a strided tensor's storage.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/storage/file_data.hpp"

LOVELY_BEGIN_DETAIL

/// False on backends such as lazy and XLA, which only operators can read.
inline bool has_real_storage(const at::Tensor& t) {
  return t.has_storage() && !t.key_set().has(c10::DispatchKey::Functionalize) &&
         t.device().type() != c10::kLazy && t.device().type() != c10::kXLA;
}

/// Whether LibTorch has not allocated the memory, as with `from_blob`. A storage that `torch::load`
/// has read has no allocator either, but its data is its own to free.
inline bool is_borrowed(const at::Tensor& t) {
  if (!has_real_storage(t) || file_data_of(t) != nullptr) return false;
  const c10::DataPtr& data = t.storage().data_ptr();
  return t.storage().allocator() == nullptr && data.get() != nullptr &&
         data.get_context() != data.get();
}

/// The lowest and the highest storage index of a tensor that is not empty.
inline std::pair<Wide, Wide> extent_of(const at::Tensor& t) {
  Wide first = t.storage_offset();
  Wide last = first;
  for (int64_t dim = 0; dim < t.dim(); ++dim) {
    (t.stride(dim) < 0 ? first : last) += Wide{t.size(dim) - 1} * t.stride(dim);
  }
  return {first, last};
}

/// Throws, without touching the memory, unless every element lies inside the storage.
inline void require_storage(const at::Tensor& t) {
  if (t.numel() == 0 || !has_real_storage(t)) return;
  const auto [first, last] = extent_of(t);
  if (first < 0 || last > INT64_MAX) cannot_read("strides lead outside the storage");
  const int packed = dtype_of(t).elements_per_byte();
  const Wide needed = (last / packed + 1) * t.element_size();
  const size_t held = t.storage().nbytes();
  if (needed > held) {
    const auto shown = static_cast<uint64_t>(std::min<Wide>(needed, UINT64_MAX));
    cannot_read("storage holds " + std::to_string(held) + " of " + std::to_string(shown) +
                " bytes");
  }
  if (t.storage().data() == nullptr && file_data_of(t) == nullptr) cannot_read("null data pointer");
}

/// A bare view of a storage: no autograd, names, Python object, or negative or conjugate bit.
inline at::Tensor view_of_storage(c10::Storage storage, c10::ScalarType type,
                                  c10::IntArrayRef sizes, c10::IntArrayRef strides,
                                  int64_t offset) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(type, c10::kStrided, storage.device()));
  auto impl = c10::make_intrusive<c10::TensorImpl>(c10::TensorImpl::VIEW, std::move(storage), keys,
                                                   c10::scalarTypeToTypeMeta(type));
  impl->set_sizes_and_strides(sizes, strides, offset);
  return at::Tensor(std::move(impl));
}

inline at::Tensor view_of_storage(const at::Tensor& t, c10::ScalarType type, c10::IntArrayRef sizes,
                                  c10::IntArrayRef strides, int64_t offset) {
  return view_of_storage(t.storage(), type, sizes, strides, offset);
}

/// The same elements, as a dtype of the same size.
inline at::Tensor reinterpret(const at::Tensor& t, c10::ScalarType type) {
  if (!has_real_storage(t)) return t.view(type);
  return view_of_storage(t, type, t.sizes(), t.strides(), t.storage_offset());
}

/// A dtype of this size that every operator for moving data supports.
inline c10::ScalarType plain_dtype_of_size(int64_t bytes) {
  return bytes == 1   ? c10::kByte
         : bytes == 2 ? c10::kShort
         : bytes == 4 ? c10::kInt
         : bytes == 8 ? c10::kLong
                      : c10::kComplexDouble;
}

/// The first element. The const accessor leaves copy-on-write storage shared.
inline const char* first_element(const at::Tensor& t) {
  return static_cast<const char*>(t.storage().data()) + t.storage_offset() * t.element_size();
}

inline Strided strided_memory(const at::Tensor& t, Strided::Order order) {
  return {first_element(t),   t.itemsize(),     t.sizes().data(),
          t.strides().data(), t.sizes().size(), order};
}

LOVELY_END_DETAIL
