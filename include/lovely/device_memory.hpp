// What LibTorch's allocator holds on a device.
#pragma once

#include <c10/core/Device.h>

#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/types/device_memory.hpp"

namespace lovely {

/// The allocator's figures for a device; without an index, the current one.
///
///     if (auto memory = lovely::device_memory(at::kCUDA)) std::cout << *memory << '\n';
///
/// Empty where the device or the LibTorch version cannot tell, as on the CPU. Does not wait for
/// the device. Throws c10::Error if the index is past the last device.
[[nodiscard]] LOVELY_API std::optional<DeviceMemory> device_memory(c10::Device device);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/describe/device_memory-inl.hpp"
#endif
