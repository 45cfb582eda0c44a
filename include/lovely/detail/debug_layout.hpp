// Where a tensor's fields lie in the LibTorch in use, as text for the debugger scripts. LibTorch
// ships no debug information, and the offsets differ between its versions.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/autograd/variable.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lovely/detail/dtypes.hpp"

// In each file its own: an explicit instantiation may be defined only once in a program.
namespace lovely::detail::layout {
namespace {  // NOLINT

// The arguments of an explicit instantiation may name private members.
#define LOVELY_EXPOSE(name, value)                                 \
  constexpr uint64_t name(struct name##_tag* tag = nullptr);       \
  template <uint64_t kValue>                                       \
  struct name##_exposer {                                          \
    friend constexpr uint64_t name(name##_tag*) { return kValue; } \
  };                                                               \
  template struct name##_exposer<static_cast<uint64_t>(value)>;

using AutogradMeta = torch::autograd::AutogradMeta;
using ViewMeta = torch::autograd::DifferentiableViewMeta;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
// NOLINTBEGIN
LOVELY_EXPOSE(storage, offsetof(c10::TensorImpl, storage_))
LOVELY_EXPOSE(autograd, offsetof(c10::TensorImpl, autograd_meta_))
LOVELY_EXPOSE(version_counter, offsetof(c10::TensorImpl, version_counter_))
LOVELY_EXPOSE(sizes, offsetof(c10::TensorImpl, sizes_and_strides_))
LOVELY_EXPOSE(storage_offset, offsetof(c10::TensorImpl, storage_offset_))
LOVELY_EXPOSE(numel, offsetof(c10::TensorImpl, numel_))
LOVELY_EXPOSE(dtype_index, offsetof(c10::TensorImpl, data_type_))
LOVELY_EXPOSE(device, offsetof(c10::TensorImpl, device_opt_))
LOVELY_EXPOSE(keys, offsetof(c10::TensorImpl, key_set_))
LOVELY_EXPOSE(version, offsetof(c10::VariableVersion::VersionCounter, version_))
LOVELY_EXPOSE(storage_data, offsetof(c10::StorageImpl, data_ptr_))
LOVELY_EXPOSE(storage_bytes, offsetof(c10::StorageImpl, size_bytes_))
LOVELY_EXPOSE(grad, offsetof(AutogradMeta, grad_))
LOVELY_EXPOSE(grad_fn, offsetof(AutogradMeta, grad_fn_))
LOVELY_EXPOSE(requires_grad, offsetof(AutogradMeta, requires_grad_))
LOVELY_EXPOSE(retains_grad, offsetof(AutogradMeta, retains_grad_))
LOVELY_EXPOSE(is_view, offsetof(AutogradMeta, is_view_))
LOVELY_EXPOSE(view_info, offsetof(ViewMeta, backward_info_))
LOVELY_EXPOSE(view_version, offsetof(ViewMeta, attr_version_))
LOVELY_EXPOSE(ivalue_tag, offsetof(c10::IValue, tag))
LOVELY_EXPOSE(tensor_tag, c10::IValue::Tag::Tensor)
// NOLINTEND
#pragma GCC diagnostic pop
#undef LOVELY_EXPOSE

class Table {
 public:
  constexpr void add(std::string_view key, uint64_t value) { word(key).number(value, '\n'); }

  /// "dtype index name label family scalar size"
  constexpr void add_dtype(c10::ScalarType type, std::string_view enumerator, size_t size) {
    Dtype row{enumerator, enumerator, enumerator, Family::Opaque, Scalar::U8};
    for (const Dtype& known : kDtypes) {
      if (known.enumerator == enumerator) row = known;
    }
    constexpr std::array kFamilies{"real", "complex", "quantized", "float4", "opaque"};
    const bool packed = row.family == Family::Quantized && row.packed > 1;
    word("dtype").number(static_cast<uint64_t>(type), ' ').word(row.name).word(row.label);
    word(packed ? "packed" : kFamilies[static_cast<size_t>(row.family)]);
    number(static_cast<uint64_t>(row.scalar), ' ').number(size, '\n');
  }

  std::array<char, 4096> text{};

 private:
  constexpr Table& word(std::string_view word) {
    for (const char c : word) text[length_++] = c;
    text[length_++] = ' ';
    return *this;
  }

  constexpr Table& number(uint64_t value, char end) {
    uint64_t place = 1;
    while (value / place >= 10) place *= 10;
    for (; place > 0; place /= 10) text[length_++] = static_cast<char>('0' + value / place % 10);
    text[length_++] = end;
    return *this;
  }

  size_t length_ = 0;
};

constexpr uint64_t key_bits(c10::DispatchKey key) {
  return __builtin_bit_cast(uint64_t, c10::DispatchKeySet(key));
}

constexpr std::array<char, 4096> make_table() {
  // The old c10::optional has its flag before the value, and the standard one after.
  constexpr bool kFlagFirst = !std::is_same_v<c10::optional<int>, std::optional<int>>;
  Table table;
  table.add("storage", storage());
  table.add("autograd", autograd());
  table.add("version_counter", version_counter());
  table.add("sizes", sizes());
  table.add("inline_rank", C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
  table.add("storage_offset", storage_offset());
  table.add("numel", numel());
  table.add("dtype_index", dtype_index());
  table.add("device", device() + (kFlagFirst ? 1 : 0));
  table.add("keys", keys());
  table.add("version", version());
  table.add("storage_data", storage_data());
  table.add("storage_bytes", storage_bytes());
  table.add("grad", grad());
  table.add("grad_fn", grad_fn());
  table.add("requires_grad", requires_grad());
  table.add("retains_grad", retains_grad());
  table.add("is_view", is_view());
  table.add("base", view_info() + (kFlagFirst ? 8 : 0));
  table.add("has_base", view_info() + (kFlagFirst ? 0 : sizeof(torch::autograd::ViewInfo)));
  table.add("view_version", view_version());
  table.add("ivalue_tag", ivalue_tag());
  table.add("tensor_tag", tensor_tag());
  table.add("negative_key", key_bits(c10::DispatchKey::Negative));
  table.add("conjugate_key", key_bits(c10::DispatchKey::Conjugate));
  table.add("zero_key", key_bits(c10::DispatchKey::ZeroTensor));
  table.add("python_key", key_bits(c10::DispatchKey::Python));
#define LOVELY_ADD_DTYPE(type, name) table.add_dtype(c10::ScalarType::name, #name, sizeof(type));
  AT_FORALL_SCALAR_TYPES_WITH_COMPLEX_AND_QINTS(LOVELY_ADD_DTYPE)
#undef LOVELY_ADD_DTYPE
  return table.text;
}

}  // namespace
}  // namespace lovely::detail::layout
