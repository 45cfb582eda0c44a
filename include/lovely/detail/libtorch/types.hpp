// From LibTorch's dtypes and layouts to our rows and PyTorch's names.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <string_view>

#include "lovely/detail/ascii.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/process.hpp"

LOVELY_BEGIN_DETAIL

/// The table's row for a dtype of the LibTorch in use.
inline const Dtype& dtype_of(c10::ScalarType type) {
  constexpr size_t kCount = static_cast<size_t>(c10::ScalarType::NumOptions);
  struct Rows {
    Rows() {
      for (size_t i = 0; i < kCount; ++i) {
        const char* enumerator = c10::toString(static_cast<c10::ScalarType>(i));
        names[i] = lower_case(enumerator);
        dtypes[i] = {enumerator, names[i], names[i], Family::Opaque, Scalar::U8};
        for (const Dtype& known : kDtypes) {
          if (known.enumerator == enumerator) dtypes[i] = known;
        }
      }
    }
    std::array<std::string, kCount> names;
    std::array<Dtype, kCount> dtypes;
  };
  static std::atomic<Rows*> slot{nullptr};
  return made_once(slot).dtypes.at(static_cast<size_t>(type));
}

inline const Dtype& dtype_of(const at::Tensor& t) { return dtype_of(t.scalar_type()); }

/// By PyTorch's name; empty if this LibTorch lacks it.
inline std::optional<c10::ScalarType> scalar_type_named(
    std::string_view name, std::string_view Dtype::*spelling = &Dtype::name) {
  for (int i = 0; i < static_cast<int>(c10::ScalarType::Undefined); ++i) {
    const auto type = static_cast<c10::ScalarType>(i);
    if (dtype_of(type).*spelling == name) return type;
  }
  return std::nullopt;
}

/// PyTorch's name for a layout, also for one that is newer than this library.
inline std::string layout_name(c10::Layout layout) {
  switch (layout) {
    case c10::kStrided:
      return "strided";
    case c10::kSparse:
      return "sparse_coo";
    case c10::kSparseCsr:
      return "sparse_csr";
    case c10::kSparseCsc:
      return "sparse_csc";
    case c10::kSparseBsr:
      return "sparse_bsr";
    case c10::kSparseBsc:
      return "sparse_bsc";
    default:
      break;
  }
  try {
    return lower_case(concat(layout));
  } catch (const c10::Error&) {
    return "";  // LibTorch itself has no name for a layout that an extension made up.
  }
}

LOVELY_END_DETAIL
