// Takes sparse and nested tensors apart, into the dense tensors that they are made of.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <utility>
#include <vector>

#include "lovely/detail/compat.hpp"
#include "lovely/detail/cuda/capture.hpp"
#include "lovely/detail/elements.hpp"
#include "lovely/detail/storage.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_python_subclass(const at::Tensor& t) {
  return t.key_set().has(c10::DispatchKey::Python);
}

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

/// Under PyTorch's names; the values come last.
inline std::vector<std::pair<const char*, at::Tensor>> sparse_members(const at::Tensor& t) {
  if (t.layout() == c10::kSparse) return {{"indices", t._indices()}, {"values", t._values()}};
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
      : values(field(t, "aten::_nested_get_values").toTensor()),
        offsets(field(t, "aten::_nested_get_offsets").toTensor()),
        ragged_dim(field(t, "aten::_nested_get_ragged_idx").toInt() - 1) {
    if (const c10::IValue it = field(t, "aten::_nested_get_lengths"); it.isTensor())
      lengths = it.toTensor();
  }

  at::Tensor values;
  at::Tensor offsets;
  /// Undefined unless there are gaps between the components.
  at::Tensor lengths;
  int64_t ragged_dim;

 private:
  /// By name, because older versions lack these operators.
  static c10::IValue field(const at::Tensor& t, const char* name) {
    torch::jit::Stack stack{t};
    c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
    return stack.at(0);
  }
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
  const at::Tensor table = t._nested_tensor_size();
  if (table.dim() != 2) return {};
  const std::vector<int64_t> sizes = read_integers(table);
  const std::vector<int64_t> strides = read_integers(t._nested_tensor_strides());
  const auto rank = static_cast<size_t>(table.size(1));
  Tensors components;
  for (const int64_t offset : read_integers(t._nested_tensor_storage_offsets())) {
    const size_t row = components.size() * rank;
    components.push_back(view_of_storage(t, t.scalar_type(), {sizes.data() + row, rank},
                                         {strides.data() + row, rank}, offset));
    components.back()._set_neg(t.is_neg());
    components.back()._set_conj(t.is_conj());
  }
  return components;
}

LOVELY_END_DETAIL
