// The definitions of what lovely/device_memory.hpp declares.
#pragma once

#include <c10/core/Allocator.h>

#include <optional>

#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/device_memory.hpp"

namespace lovely {

LOVELY_API std::optional<DeviceMemory> device_memory(c10::Device device) {
  const int count = device.is_cpu() || device.is_meta() ? 0 : detail::device_count(device.type());
  if (count == 0) return std::nullopt;
  LOVELY_ENSURE_VALUE(device.index() < count,
                      "lovely::device_memory: the device's index must be below ", count,
                      ", but got ", device.str());
  try {
    const auto* backend = detail::backend_of(device.type());
    const c10::DeviceIndex index =
        device.has_index() ? device.index() : backend->getDevice().index();
    const auto bytes = detail::allocator_bytes(c10::GetAllocator(device.type()), index, 0);
    if (bytes) return DeviceMemory{(*bytes)[0], (*bytes)[1], (*bytes)[2]};
    return std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;  // The backend has no allocator, or one that keeps no figures.
  }
}

}  // namespace lovely
