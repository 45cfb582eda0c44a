// Which devices there are, without any backend's headers.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>

#include <cstdint>
#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

inline int device_count(c10::DeviceType type) {
  if (backend_of(type) == nullptr) return 0;
  // Lazy backends may not count at all, and make their devices on demand.
  if (type == c10::kLazy || type == c10::kXLA) return INT8_MAX + 1;
  return static_cast<uint8_t>(backend_of(type)->deviceCount());
}

inline constexpr c10::DeviceType kAccelerators[] = {c10::kPrivateUse1, c10::kCUDA, c10::kXPU,
                                                    c10::kMPS, c10::kHPU};

/// The kind of device that a bare index means.
inline std::optional<c10::DeviceType> accelerator_type() {
  for (const c10::DeviceType type : kAccelerators) {
    if (device_count(type) > 0) return type;
  }
  return std::nullopt;
}

/// MPS has none, though some versions let it allocate complex128. On Intel Arc only a kernel fails.
inline bool has_float64(const at::Tensor& sample) {
  try {
    return sample.new_empty({1}, c10::kDouble).mul_(2).defined();
  } catch (const c10::Error&) {
    return false;
  }
}

LOVELY_END_DETAIL
