// Cuts tensors of one shape into views of bounded size.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

using Tensors = std::vector<at::Tensor>;

template <class Change>
Tensors each_changed(Tensors tensors, Change change) {
  for (at::Tensor& t : tensors) t = change(t);
  return tensors;
}

inline void visit_chunks(const Tensors& tensors, int64_t limit,
                         const std::function<void(const Tensors&)>& visit) {
  const int64_t numel = tensors[0].numel();
  if (numel <= limit) return visit(tensors);
  const int64_t rows = tensors[0].size(0);
  const int64_t step = limit / (numel / rows);
  for (int64_t row = 0; row < rows; row += std::max<int64_t>(step, 1)) {
    const auto cut = [&](const at::Tensor& t) {
      return step == 0 ? t.select(0, row) : t.narrow(0, row, std::min(step, rows - row));
    };
    visit_chunks(each_changed(tensors, cut), limit, visit);
  }
}

/// Visits matching views of at most `limit` elements, in row-major order. Dimensions of size 1 are
/// dropped, because many operators refuse more than 64.
inline void for_each_chunk(const Tensors& tensors, int64_t limit,
                           const std::function<void(const Tensors&)>& visit) {
  if (tensors[0].numel() == 0) return;
  visit_chunks(each_changed(tensors, [](const at::Tensor& t) { return t.squeeze(); }), limit,
               visit);
}

/// Cuts to size 1 each dimension along which all the tensors repeat one element, and returns how
/// many times each remaining element appeared.
inline int64_t drop_repeats(Tensors& tensors) {
  int64_t repeats = 1;
  for (int64_t dim = 0; dim < tensors[0].dim(); ++dim) {
    const auto is_expanded = [&](const at::Tensor& t) { return t.stride(dim) == 0; };
    if (tensors[0].size(dim) > 1 && std::all_of(tensors.begin(), tensors.end(), is_expanded)) {
      repeats *= tensors[0].size(dim);
      for (at::Tensor& t : tensors) t = t.narrow(dim, 0, 1);
    }
  }
  return repeats;
}

/// The dimensions of `t` from its largest stride to its smallest.
inline std::vector<int64_t> dims_by_stride(const at::Tensor& t) {
  std::vector<int64_t> dims(t.sizes().size());
  std::iota(dims.begin(), dims.end(), 0);
  std::stable_sort(dims.begin(), dims.end(),
                   [&](int64_t a, int64_t b) { return t.stride(a) > t.stride(b); });
  return dims;
}

/// A view for a caller to whom order means nothing. It is flat if the elements are adjacent.
inline at::Tensor in_memory_order(const at::Tensor& t) {
  const at::Tensor squeezed = t.squeeze();
  const at::Tensor sorted =
      squeezed.is_contiguous() ? squeezed : squeezed.permute(dims_by_stride(squeezed));
  return sorted.is_contiguous() ? sorted.view(-1) : sorted;
}

LOVELY_END_DETAIL
