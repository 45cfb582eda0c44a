// Takes sparse and nested tensors apart, into the dense tensors that they are made of.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/capture.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/memory/chunks.hpp"
#include "lovely/detail/memory/elements.hpp"
#include "lovely/detail/memory/storage.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

/// Throws if `t` is fake, or a Python subclass whose storage is not its data. A subclass's own
/// operators are no way to read it: they could do anything, a collective included.
inline void require_own_data(const at::Tensor& t) {
  if (has_fake_key(t, 0) || (has_real_storage(t) && t.storage().device().is_meta())) {
    cannot_read("fake tensor has no data");
  }
  if (is_python_subclass(t) && (!has_real_storage(t) || t.storage().data() == nullptr)) {
    cannot_read("a Python subclass holds the data");
  }
}

/// The index tensors and then the values of a sparse tensor, each under PyTorch's name for it.
inline std::vector<std::pair<const char*, at::Tensor>> sparse_members(const at::Tensor& t) {
  if (t.layout() == c10::kSparse) return {{"indices", coo_indices(t)}, {"values", coo_values(t)}};
  if (t.layout() == c10::kSparseCsr || t.layout() == c10::kSparseBsr) {
    return {{"crow_indices", t.crow_indices()},
            {"col_indices", t.col_indices()},
            {"values", t.values()}};
  }
  return {
      {"ccol_indices", t.ccol_indices()}, {"row_indices", t.row_indices()}, {"values", t.values()}};
}

/// The fields of a jagged tensor. Its Python class hands them out without computing anything.
struct Jagged {
  explicit Jagged(const at::Tensor& t)
      : values(jagged_field(t, "values").toTensor()),
        offsets(jagged_field(t, "offsets").toTensor()),
        ragged_dim(jagged_field(t, "ragged_idx").toInt() - 1) {
    if (const c10::IValue field = jagged_field(t, "lengths"); field.isTensor()) {
      lengths = field.toTensor();
    }
  }

  at::Tensor values;
  at::Tensor offsets;
  /// Undefined unless there are gaps between the components.
  at::Tensor lengths;
  int64_t ragged_dim;
};

inline std::vector<int64_t> read_integers(const at::Tensor& t) {
  require_own_data(t);
  require_storage(t);
  require_no_capture(t.device());
  std::vector<int64_t> integers;
  for (const Number number : read_numbers(t)) integers.push_back(number.as<int64_t>());
  return integers;
}

inline Tensors jagged_components(const Jagged& jagged) {
  require_own_data(jagged.values);
  require_storage(jagged.values);
  const std::vector<int64_t> offsets = read_integers(jagged.offsets);
  const std::vector<int64_t> lengths =
      jagged.lengths.defined() ? read_integers(jagged.lengths) : std::vector<int64_t>();
  Tensors components;
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    const int64_t length = lengths.empty() ? offsets[i + 1] - offsets[i] : lengths.at(i);
    if (offsets[i] < 0 || length < 0 ||
        length > jagged.values.size(jagged.ragged_dim) - offsets[i]) {
      cannot_read("a jagged offset is out of range");
    }
    components.push_back(jagged.values.narrow(jagged.ragged_dim, offsets[i], length));
  }
  return components;
}

/// Views of a nested tensor's components. A strided one's are not yet checked against its storage.
inline Tensors nested_components(const at::Tensor& t) {
  if (is_python_subclass(t)) return jagged_components(Jagged(t));
  const Tensors tables = nested_tables(t);
  if (tables[0].dim() != 2) return {};
  const std::vector<int64_t> sizes = read_integers(tables[0]);
  const std::vector<int64_t> strides = read_integers(tables[1]);
  const auto rank = static_cast<size_t>(tables[0].size(1));
  Tensors components;
  for (const int64_t offset : read_integers(tables[2])) {
    const size_t row = components.size() * rank;
    components.push_back(view_of_storage(t, t.scalar_type(), {sizes.data() + row, rank},
                                         {strides.data() + row, rank}, offset));
    copy_negative_and_conjugate_bits(t, components.back());
  }
  return components;
}

LOVELY_END_DETAIL
