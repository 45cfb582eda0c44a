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
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/components.hpp"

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

/// The stored entries from `first` up to `end`.
inline SparseEntries stored_coo_entries(const at::Tensor& t, int64_t first, int64_t end) {
  const at::Tensor indices = coo_indices(t).narrow(1, first, end - first);
  SparseEntries entries{indices.new_zeros({end - first}),
                        coo_values(t).narrow(0, first, end - first)};
  for (int64_t dim = 0; dim < t.sparse_dim(); ++dim) {
    require_below(indices.select(0, dim), t.size(dim));
    entries.keys.mul_(t.size(dim)).add_(indices.select(0, dim));
  }
  return entries;
}

/// The entries of one slice of a coalesced tensor, which lie together.
inline SparseEntries coo_entries_of_slice(const at::Tensor& t, int64_t index) {
  const at::Tensor firsts = coo_indices(t).select(0, 0).contiguous();
  const std::vector<int64_t> bounds =
      read_integers(at::searchsorted(firsts, at::arange(index, index + 2, firsts.options())));
  return stored_coo_entries(t, bounds[0], bounds[1]);
}

inline SparseEntries coo_entries(const at::Tensor& t) {
  SparseEntries entries = stored_coo_entries(t, 0, sparse_nnz(t));
  if (t.is_coalesced() || sparse_nnz(t) < 2) return entries;
  if (const Dtype& dtype = dtype_of(t); dtype.values_per_element() > 1) {
    cannot_read(concat("uncoalesced ", dtype.name, " values cannot be added up"));
  }
  return coalesced(entries, count_of(t.sizes().slice(0, static_cast<size_t>(t.sparse_dim()))));
}

/// The rows of `values` at `places`, for any dtype.
inline at::Tensor rows_at(const at::Tensor& values, const at::Tensor& places) {
  const at::Tensor plain = reinterpret(values, plain_dtype_of_size(values.element_size()));
  return reinterpret(plain.index_select(0, places), values.scalar_type());
}

/// A tensor of one of the four compressed layouts, or a batch of one.
class Compressed {
 public:
  explicit Compressed(const at::Tensor& t) : layout_(t.layout()), sizes_(t.sizes().vec()) {
    const auto members = sparse_members(t);
    starts_ = members[0].second;
    others_ = members[1].second;
    values_ = members[2].second;
  }

  const at::Tensor& values() const { return values_; }
  int64_t batch_rank() const { return starts_.dim() - 1; }

  /// A block counts as all its entries.
  int64_t entry_count() const { return others_.numel() * block_size(1) * block_size(2); }

  Compressed batch(int64_t index) const {
    Compressed one = *this;
    one.sizes_.erase(one.sizes_.begin());
    for (at::Tensor* member : {&one.starts_, &one.others_, &one.values_})
      *member = member->select(0, index);
    return one;
  }

  SparseEntries entries() const { return entries_at(upto(others_.size(-1)), others_, values_); }

  /// The entries of the blocks that reach into one row. There must be no batch dimension.
  SparseEntries entries_around_row(int64_t row) const {
    const int64_t block_row = row / block_size(1);
    at::Tensor places;
    if (is_by_column()) {
      places = others_.eq(block_row).nonzero().flatten();
    } else {
      const std::vector<int64_t> bounds = read_integers(starts_.narrow(0, block_row, 2));
      if (bounds[0] < 0 || bounds[0] > bounds[1] || bounds[1] > others_.size(0))
        cannot_read("a sparse index is out of range");
      places = upto(bounds[1] - bounds[0]).add(bounds[0]);
    }
    return entries_at(places, others_.index_select(0, places), rows_at(values_, places));
  }

 private:
  bool is_by_column() const { return layout_ == c10::kSparseCsc || layout_ == c10::kSparseBsc; }
  /// 1 for the height, and 2 for the width.
  int64_t block_size(int64_t which) const {
    return layout_ == c10::kSparseBsr || layout_ == c10::kSparseBsc
               ? values_.size(batch_rank() + which)
               : 1;
  }
  at::Tensor upto(int64_t end) const {
    return at::arange(end, others_.options().dtype(c10::kLong));
  }

  /// `others` and `values` are what each batch stores at `places`.
  SparseEntries entries_at(const at::Tensor& places, const at::Tensor& others,
                           const at::Tensor& values) const {
    const auto rank = static_cast<size_t>(batch_rank());
    const int64_t batches = count_of(c10::IntArrayRef(sizes_).slice(0, rank));
    const int64_t height = sizes_[rank];
    const int64_t width = sizes_[rank + 1];

    at::Tensor column = others.to(c10::kLong).reshape({batches, places.numel()});
    const at::Tensor starts = starts_.reshape({batches, -1}).contiguous();
    at::Tensor row = at::searchsorted(starts, places.to(starts.scalar_type()).repeat({batches, 1}),
                                      false, /*right=*/true)
                         .sub(1);
    if (is_by_column()) std::swap(row, column);
    require_below(row, height / block_size(1));
    require_below(column, width / block_size(2));

    const at::Tensor corners = row.mul(block_size(1) * width)
                                   .add(column, block_size(2))
                                   .add(upto(batches).unsqueeze(1), height * width);
    const at::Tensor inside = upto(block_size(1)).mul(width).unsqueeze(1).add(upto(block_size(2)));
    const at::Tensor keys = corners.view({corners.numel(), 1}).add(inside.view({1, -1})).flatten();
    std::vector<int64_t> sizes(sizes_.begin() + batch_rank() + 1, sizes_.end());
    sizes[0] = keys.numel();
    const at::Tensor plain = reinterpret(values, plain_dtype_of_size(values.element_size()));
    return {keys, reinterpret(plain.reshape(sizes), values.scalar_type())};
  }

  c10::Layout layout_;
  std::vector<int64_t> sizes_;
  /// Where each row starts, or each column; and the other coordinate of each entry.
  at::Tensor starts_;
  at::Tensor others_;
  at::Tensor values_;
};

LOVELY_END_DETAIL
