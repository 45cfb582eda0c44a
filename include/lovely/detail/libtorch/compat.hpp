// Every difference between the public interfaces of LibTorch's versions. Each is detected: of two
// overloads, the one that takes an `int` wins where it compiles.
#pragma once

#include <ATen/core/Tensor.h>

#if __has_include(<ATen/core/NamedTensor.h>)
#include <ATen/core/NamedTensor.h>
#define LOVELY_HAS_NAMED_TENSORS 1
#else
#define LOVELY_HAS_NAMED_TENSORS 0
#endif

#if __has_include(<c10/core/CachingDeviceAllocator.h>)
#include <c10/core/CachingDeviceAllocator.h>
#endif

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

namespace c10 {
struct DeviceAllocator;  // Stays incomplete on versions that lack it.
}

LOVELY_BEGIN_DETAIL

#if LOVELY_HAS_NAMED_TENSORS
using IgnoreNames = at::NoNamesGuard;

/// Unlike `names()`, this also works while an IgnoreNames is alive.
inline std::vector<std::string> dimension_names(const at::Tensor& t) {
  std::vector<std::string> names;
  if (const auto* meta = impl_of(t).named_tensor_meta()) {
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

/// Versions that cannot tell say no.
template <class Stream>
auto is_capturing(Stream stream, int /*preferred*/) -> decltype(stream.is_capturing()) {
  return stream.is_capturing();
}
template <class Stream>
bool is_capturing(Stream /*stream*/, ...) {
  return false;
}

inline constexpr bool kMpsCanBucketize = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 2;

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

LOVELY_END_DETAIL
