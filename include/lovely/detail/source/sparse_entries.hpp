// One form for all five sparse layouts.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/sparse_coo_tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/memory/components.hpp"
#include "lovely/detail/memory/storage.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/shapes.hpp"

LOVELY_BEGIN_DETAIL

/// Distinct entries in any order. A key is a row-major index over the leading, sparse dimensions;
/// `values` has one row for each key, and then the dense dimensions.
struct SparseEntries {
  at::Tensor keys;
  at::Tensor values;
};

inline void require_below(const at::Tensor& indices, int64_t limit) {
  if (indices.lt(0).logical_or(indices.ge(limit)).any().item<bool>()) {
    cannot_read("a sparse index is out of range");
  }
}

/// Adds up the values of equal keys, as coalescing does, in a wider dtype where that needs one.
inline SparseEntries coalesced(const SparseEntries& entries, int64_t key_count) {
  const Dtype& dtype = dtype_of(entries.values);
  const c10::ScalarType type = entries.values.scalar_type();
  c10::ScalarType wide = type;
  if (dtype.family == Family::Complex) {
    if (size_of(dtype.scalar) == 2) wide = c10::kComplexFloat;
  } else if (is_floating(dtype.scalar)) {
    if (size_of(dtype.scalar) == 1) wide = c10::kFloat;
  } else if (dtype.scalar != Scalar::Bool) {
    wide = c10::kLong;
  }
  std::vector<int64_t> sizes = entries.values.sizes().vec();
  sizes[0] = key_count;
  const at::Tensor values = entries.values.to(wide);
  const at::Tensor sum = at::sparse_coo_tensor(entries.keys.unsqueeze(0), values, sizes,
                                               values.options().layout(c10::kSparse))
                             .coalesce();
  return {sum.indices().select(0, 0), sum.values().to(type)};
}

inline SparseEntries coo_entries(const at::Tensor& t) {
  const at::Tensor indices = coo_indices(t);
  SparseEntries entries{indices.new_zeros({sparse_nnz(t)}), coo_values(t)};
  for (int64_t dim = 0; dim < t.sparse_dim(); ++dim) {
    require_below(indices.select(0, dim), t.size(dim));
    entries.keys.mul_(t.size(dim)).add_(indices.select(0, dim));
  }
  if (t.is_coalesced() || sparse_nnz(t) < 2) return entries;
  if (const Dtype& dtype = dtype_of(t); dtype.values_per_element() > 1) {
    cannot_read(c10::str("uncoalesced ", dtype.name, " values cannot be added up"));
  }
  return coalesced(entries, count_of(t.sizes().slice(0, static_cast<size_t>(t.sparse_dim()))));
}

inline SparseEntries compressed_entries(const at::Tensor& t) {
  const auto members = sparse_members(t);
  const at::Tensor& values = members[2].second;
  const int64_t batch_rank = members[0].second.dim() - 1;
  const int64_t batches = count_of(t.sizes().slice(0, static_cast<size_t>(batch_rank)));
  const int64_t height = t.size(batch_rank);
  const int64_t width = t.size(batch_rank + 1);
  const bool blocked = t.layout() == c10::kSparseBsr || t.layout() == c10::kSparseBsc;
  const int64_t block_height = blocked ? values.size(batch_rank + 1) : 1;
  const int64_t block_width = blocked ? values.size(batch_rank + 2) : 1;

  const int64_t nnz = sparse_nnz(t);
  at::Tensor column = members[1].second.to(c10::kLong).reshape({batches, nnz});
  const auto upto = [&](int64_t end) { return at::arange(end, column.options()); };
  const at::Tensor starts = members[0].second.to(c10::kLong).reshape({batches, -1}).contiguous();
  at::Tensor row =
      at::searchsorted(starts, upto(nnz).repeat({batches, 1}), false, /*right=*/true).sub(1);
  if (t.layout() == c10::kSparseCsc || t.layout() == c10::kSparseBsc) std::swap(row, column);
  require_below(row, height / block_height);
  require_below(column, width / block_width);

  const at::Tensor corners = row.mul(block_height * width)
                                 .add(column, block_width)
                                 .add(upto(batches).unsqueeze(1), height * width);
  const at::Tensor inside = upto(block_height).mul(width).unsqueeze(1).add(upto(block_width));
  const at::Tensor keys = corners.view({-1, 1}).add(inside.view({1, -1})).flatten();
  std::vector<int64_t> sizes = t.sizes().slice(static_cast<size_t>(batch_rank) + 1).vec();
  sizes[0] = keys.numel();
  const at::Tensor plain = reinterpret(values, plain_dtype_of_size(values.element_size()));
  return {keys, reinterpret(plain.reshape(sizes), values.scalar_type())};
}

inline SparseEntries sparse_entries(const at::Tensor& t) {
  return t.layout() == c10::kSparse ? coo_entries(t) : compressed_entries(t);
}

LOVELY_END_DETAIL
