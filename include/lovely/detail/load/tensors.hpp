// Makes tensors of the sizes, strides and indices that a file gives, once those are checked.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/sparse_compressed_tensor.h>
#include <ATen/ops/sparse_coo_tensor.h>
#include <ATen/quantized/QTensorImpl.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"

LOVELY_BEGIN_DETAIL

/// The bytes that change places between the byte orders.
inline size_t swapped_width_of(c10::ScalarType type) {
  return c10::elementSize(type) / (c10::isComplexType(type) ? 2 : 1);
}

/// The number of elements. Even the sizes beside a 0 must not overflow.
inline int64_t checked_count(const std::vector<int64_t>& sizes) {
  if (sizes.size() > kMostDimensions)
    refuse("a tensor has over " + std::to_string(kMostDimensions) + " dimensions");
  int64_t product = 16;  // This leaves room for the size of any element.
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product))
      refuse("a tensor has the impossible shape " + concat(c10::IntArrayRef(sizes)));
  }
  return std::find(sizes.begin(), sizes.end(), 0) != sizes.end() ? 0 : product / 16;
}

struct View {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;
};

inline View row_major(const std::vector<int64_t>& sizes) {
  checked_count(sizes);
  const auto strides = c10::contiguous_strides(sizes);
  return {sizes, {strides.begin(), strides.end()}};
}

/// Refuses a view that reaches outside `bytes`.
inline void check_view(const View& view, c10::ScalarType type, uint64_t bytes) {
  const auto count = static_cast<uint64_t>(checked_count(view.sizes));
  const bool is_empty = count == 0;
  constexpr int64_t kFarthest = int64_t{1} << 58;
  const auto is_sane = [&](int64_t x) { return x >= 0 && x < kFarthest; };
  if (view.strides.size() != view.sizes.size() || !is_sane(view.offset) ||
      !std::all_of(view.strides.begin(), view.strides.end(), is_sane)) {
    refuse("a tensor has the impossible strides " + concat(c10::IntArrayRef(view.strides)) +
           " or offset " + std::to_string(view.offset));
  }
  Wide last = view.offset;
  for (size_t dim = 0; dim < view.sizes.size(); ++dim)
    last += Wide{std::max<int64_t>(view.sizes[dim] - 1, 0)} * view.strides[dim];
  const Wide needed = (last / dtype_of(type).elements_per_byte() + 1) * c10::elementSize(type);
  if (last >= kFarthest || (!is_empty && needed > bytes)) {
    refuse("a tensor of the shape " + concat(c10::IntArrayRef(view.sizes)) + " reaches past its " +
           std::to_string(bytes) + " bytes");
  }
  // A few bytes could otherwise stand for a tensor that takes days to read.
  if (count > kMostRepeatedElements && count / 4 > bytes) {
    refuse("a tensor of the shape " + concat(c10::IntArrayRef(view.sizes)) +
           " repeats its data to over 2^32 elements");
  }
}

inline at::Tensor checked_tensor(const c10::Storage& storage, c10::ScalarType type,
                                 const View& view) {
  check_view(view, type, storage.nbytes());
  // Unlike `view_of_storage`, this makes an ordinary tensor, which autograd can use.
  auto impl = c10::make_intrusive<c10::TensorImpl>(c10::Storage(storage),
                                                   c10::DispatchKeySet(c10::DispatchKey::CPU),
                                                   c10::scalarTypeToTypeMeta(type));
  impl->set_sizes_and_strides(view.sizes, view.strides, view.offset);
  return at::Tensor(std::move(impl));
}

inline at::Tensor checked_quantized(c10::Storage storage, c10::ScalarType type, const View& view,
                                    const at::QuantizerPtr& quantizer) {
  check_view(view, type, storage.nbytes());
  auto impl = c10::make_intrusive<at::QTensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::QuantizedCPU),
      c10::scalarTypeToTypeMeta(type), quantizer);
  impl->set_sizes_and_strides(view.sizes, view.strides, view.offset);
  return at::Tensor(std::move(impl));
}

/// `parts` are the indices and then the values. Indices that are still in the file are checked once
/// they are read.
inline at::Tensor checked_sparse(Tensors parts, c10::IntArrayRef sizes, c10::Layout layout,
                                 bool is_coalesced) {
  // In this mode LibTorch's constructors read the indices. Newer versions give an optional.
  if (std::optional<bool>(at::globalContext().checkSparseTensorInvariants()).value_or(false))
    parts = each_changed(parts, [](const at::Tensor& part) { return in_memory(part); });
  const bool can_check = file_data_of(parts[0]) == nullptr;
  const at::TensorOptions options = at::dtype(parts.back().scalar_type()).layout(layout);
  if (layout == c10::kSparse) {
    if (can_check) validate_coo(parts[0], parts[1], sizes, is_coalesced);
    return at::sparse_coo_tensor(parts[0], parts[1], sizes, options, is_coalesced);
  }
  if (can_check) validate_compressed(parts[0], parts[1], parts[2], sizes, layout);
  return at::sparse_compressed_tensor(parts[0], parts[1], parts[2], sizes, options);
}

LOVELY_END_DETAIL
