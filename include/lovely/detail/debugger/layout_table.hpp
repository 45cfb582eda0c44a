// Where a tensor's fields lie in the LibTorch in use, as text for the debugger scripts. LibTorch
// ships no debug information, and the offsets differ between its versions.
#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/probes.hpp"
#include "lovely/detail/numeric/dtypes.hpp"

// Each file has its own copy of this, as it has of the places of the private members.
namespace lovely::detail::layout {
namespace {  // NOLINT

class Table {
 public:
  constexpr void add(std::string_view key, uint64_t value) { word(key).number(value, '\n'); }

  /// A member that this LibTorch lacks gives the line "missing name", which stops the scripts.
  constexpr void add(std::string_view key, MemberPlace place, size_t inside = 0) {
    if (place.size > 0) return add(key, place.offset + inside);
    word("missing").word(place.name).number(0, '\n');
  }

  /// Adds the line "dtype index name label family scalar size".
  constexpr void add_dtype(c10::ScalarType type, std::string_view enumerator, size_t size) {
    Dtype row{enumerator, enumerator, enumerator, Family::Opaque, Scalar::U8};
    for (const Dtype& known : kDtypes) {
      if (known.enumerator == enumerator) row = known;
    }
    word("dtype").number(static_cast<uint64_t>(type), ' ').word(row.name).word(row.label);
    word(row.family_name());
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
  using namespace members;
  Table table;
  table.add("storage", storage());
  table.add("autograd", autograd());
  table.add("version_counter", version_counter());
  table.add("sizes", sizes());
  table.add("inline_rank", C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
  table.add("storage_offset", storage_offset());
  table.add("numel", numel());
  table.add("dtype_index", dtype_index());
  table.add("device", device(), kDeviceInOptional);
  table.add("keys", keys());
  table.add("version", kVersionInCounter);
  table.add("storage_data", storage_data());
  table.add("storage_bytes", storage_bytes());
  table.add("grad", grad());
  table.add("grad_fn", grad_fn());
  table.add("requires_grad", requires_grad());
  table.add("retains_grad", retains_grad());
  table.add("is_view", is_view());
  table.add("base", view_info(), kBaseInViewInfo);
  table.add("has_base", view_info(), kFlagInViewInfo);
  table.add("view_version", view_version());
  table.add("ivalue_tag", kTagInIValue);
  table.add("tensor_tag", kTensorTag);
  table.add("dict_items", kItemsInDict);
  table.add("dict_label", kLabelInDict);
  table.add("module_dicts", kDictsInModule);
  table.add("string_size", sizeof(std::string));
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
