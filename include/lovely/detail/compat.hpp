// Every difference between LibTorch versions, found by feature detection.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/version.h>

#if __has_include(<ATen/core/NamedTensor.h>)
#include <ATen/core/NamedTensor.h>
#define LOVELY_HAS_NAMED_TENSORS 1
#else
#define LOVELY_HAS_NAMED_TENSORS 0
#endif

#if __has_include(<torch/csrc/autograd/node.h>)
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif

#if __has_include(<c10/core/CachingDeviceAllocator.h>)
#include <c10/core/CachingDeviceAllocator.h>
#endif

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/dtypes.hpp"

namespace c10 {
struct DeviceAllocator;  // Stays incomplete on versions that lack it.
}

LOVELY_BEGIN_DETAIL

inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

/// The table's row for a dtype of the LibTorch in use.
inline const Dtype& dtype_of(c10::ScalarType type) {
  constexpr size_t kCount = static_cast<size_t>(c10::ScalarType::NumOptions);
  struct Rows {
    std::array<std::string, kCount> names;
    std::array<Dtype, kCount> dtypes;
  };
  // Never destroyed: destructors of other statics may still print tensors.
  static const Rows* const rows = [] {
    auto* made = new Rows();
    for (size_t i = 0; i < kCount; ++i) {
      const char* enumerator = c10::toString(static_cast<c10::ScalarType>(i));
      made->names[i] = lower_case(enumerator);
      made->dtypes[i] = {enumerator, made->names[i], made->names[i], Family::Opaque, Scalar::U8};
      for (const Dtype& known : kDtypes) {
        if (known.enumerator == enumerator) made->dtypes[i] = known;
      }
    }
    return made;
  }();
  return rows->dtypes.at(static_cast<size_t>(type));
}

inline const Dtype& dtype_of(const at::Tensor& t) { return dtype_of(t.scalar_type()); }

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
      return lower_case(c10::str(layout));
  }
}

#if LOVELY_HAS_NAMED_TENSORS
using IgnoreNames = at::NoNamesGuard;

/// Works while names are ignored, too.
inline std::vector<std::string> dimension_names(const at::Tensor& t) {
  std::vector<std::string> names;
  if (const auto* meta = t.unsafeGetTensorImpl()->named_tensor_meta()) {
    for (const at::Dimname& name : static_cast<const at::NamedTensorMeta*>(meta)->names()) {
      names.emplace_back(name.isWildcard() ? "" : name.symbol().toUnqualString());
    }
  }
  return names;
}
#else
struct IgnoreNames {};

inline std::vector<std::string> dimension_names(const at::Tensor& /*t*/) { return {}; }
#endif

template <class Tensor>
auto has_fake_key(const Tensor& t, int /*preferred*/) -> decltype(t.is_fake()) {
  return t.is_fake();
}

template <class Tensor>
bool has_fake_key(const Tensor& /*t*/, ...) {
  return false;
}

template <class Stream>
auto native_handle(Stream stream, int /*preferred*/)
    -> std::optional<decltype(stream.native_handle())> {
  return stream.native_handle();
}

template <class Stream>
std::optional<void*> native_handle(Stream /*stream*/, ...) {
  return std::nullopt;
}

/// Allocated, peak and reserved bytes, if this version and this allocator keep count.
using AllocatorBytes = std::optional<std::array<int64_t, 3>>;

template <class Counting = c10::DeviceAllocator, size_t = sizeof(Counting)>
AllocatorBytes allocator_bytes(c10::Allocator* allocator, c10::DeviceIndex index,
                               int /*preferred*/) {
  auto* counting = dynamic_cast<Counting*>(allocator);
  if (counting == nullptr) return std::nullopt;
  if (!counting->initialized()) return {{0, 0, 0}};
  const auto stats = counting->getDeviceStats(index);  // The first of each array covers all pools.
  return {{stats.allocated_bytes[0].current, stats.allocated_bytes[0].peak,
           stats.reserved_bytes[0].current}};
}

inline AllocatorBytes allocator_bytes(c10::Allocator* /*allocator*/, c10::DeviceIndex /*index*/,
                                      ...) {
  return std::nullopt;
}

/// The tensor inside a functorch gradient wrapper. The wrapper's header needs another that is not
/// shipped, so this mirrors its first member, on the versions where that is known to be right.
inline std::optional<at::Tensor> inside_grad_wrapper([[maybe_unused]] const at::Tensor& t) {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR <= 14
  const auto* after_base = reinterpret_cast<const char*>(t.unsafeGetTensorImpl());
  return *reinterpret_cast<const at::Tensor*>(after_base + sizeof(c10::TensorImpl));
#else
  return std::nullopt;
#endif
}

LOVELY_END_DETAIL
