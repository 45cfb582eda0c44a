// Makes checked tensors of a file's bytes.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/limits.hpp"
#include "lovely/detail/memory/storage.hpp"

LOVELY_BEGIN_DETAIL

/// Shares the bytes, unless they must move to be aligned or to have their order swapped.
inline c10::Storage storage_over(Bytes bytes, size_t alignment, size_t swapped_width = 1) {
  if (swapped_width > 1 || reinterpret_cast<uintptr_t>(bytes.data) % alignment != 0)
    bytes = copy_of(bytes.text());
  for (size_t i = 0; swapped_width > 1 && i + swapped_width <= bytes.size; i += swapped_width)
    std::reverse(bytes.data + i, bytes.data + i + swapped_width);
  const auto release = [](void* owner) { delete static_cast<std::shared_ptr<void>*>(owner); };
  c10::DataPtr data(bytes.data, new std::shared_ptr<void>(bytes.owner), release, c10::kCPU);
  // With an allocator, `resize_` moves the data to memory of its own.
  return {c10::Storage::use_byte_size_t(), bytes.size, std::move(data), c10::GetCPUAllocator(),
          /*resizable=*/true};
}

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
      refuse("a tensor has the impossible shape " + c10::str(c10::IntArrayRef(sizes)));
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
    refuse("a tensor has the impossible strides " + c10::str(c10::IntArrayRef(view.strides)) +
           " or offset " + std::to_string(view.offset));
  }
  Wide last = view.offset;
  for (size_t dim = 0; dim < view.sizes.size(); ++dim)
    last += Wide{std::max<int64_t>(view.sizes[dim] - 1, 0)} * view.strides[dim];
  const Wide needed = (last / dtype_of(type).elements_per_byte() + 1) * c10::elementSize(type);
  if (last >= kFarthest || (!is_empty && needed > bytes)) {
    refuse("a tensor of the shape " + c10::str(c10::IntArrayRef(view.sizes)) +
           " reaches past its " + std::to_string(bytes) + " bytes");
  }
  // A few bytes could otherwise stand for a tensor that takes days to read.
  if (count > kMostRepeatedElements && count / 4 > bytes) {
    refuse("a tensor of the shape " + c10::str(c10::IntArrayRef(view.sizes)) +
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

LOVELY_END_DETAIL
