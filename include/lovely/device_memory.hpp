// What LibTorch's allocator holds on a device.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"

namespace lovely {

/// In bytes.
struct DeviceMemory {
  /// In live tensors.
  int64_t allocated = 0;
  /// The most that has been allocated at once.
  int64_t peak = 0;
  /// Taken from the device, the allocator's cache included.
  int64_t reserved = 0;
};

/// The allocator's figures for a device; without an index, the current one.
///
///     if (auto memory = lovely::device_memory(at::kCUDA)) std::cout << *memory << '\n';
///
/// Empty where the device or the LibTorch version cannot tell, as on the CPU. Does not wait for
/// the device. Throws c10::Error if the index is past the last device.
LOVELY_API std::optional<DeviceMemory> device_memory(c10::Device device);

/// "allocated=12 MiB peak=99 MiB reserved=128 MiB"
LOVELY_API std::string to_string(const DeviceMemory& memory);

/// One strict JSON object, keyed by the names of the fields.
LOVELY_API std::string to_json(const DeviceMemory& memory);

/// Writes the text of `to_string`.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const DeviceMemory& memory);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::DeviceMemory>
    : lovely::detail::FormatsAsString<lovely::DeviceMemory> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/compat.hpp"
#include "lovely/detail/devices.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/terminal.hpp"

namespace lovely {

LOVELY_API std::optional<DeviceMemory> device_memory(c10::Device device) {
  const int count = device.is_cpu() || device.is_meta() ? 0 : detail::device_count(device.type());
  if (count == 0) return std::nullopt;
  TORCH_CHECK_VALUE(device.index() < count,
                    "lovely::device_memory: the device's index must be below ", count, ", but got ",
                    device.str());
  try {
    const auto* backend = c10::impl::getDeviceGuardImpl(device.type());
    const c10::DeviceIndex index =
        device.has_index() ? device.index() : backend->getDevice().index();
    const auto bytes = detail::allocator_bytes(c10::GetAllocator(device.type()), index, 0);
    if (bytes) return DeviceMemory{(*bytes)[0], (*bytes)[1], (*bytes)[2]};
    return std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;  // The backend has no allocator, or one that keeps no figures.
  }
}

LOVELY_API std::string to_string(const DeviceMemory& memory) {
  const auto text = [](int64_t bytes) { return detail::bytes_text(static_cast<uint64_t>(bytes)); };
  return "allocated=" + text(memory.allocated) + " peak=" + text(memory.peak) +
         " reserved=" + text(memory.reserved);
}

LOVELY_API std::string to_json(const DeviceMemory& memory) {
  return detail::Json::object({{"version", detail::kJsonVersion},
                               {"allocated", memory.allocated},
                               {"peak", memory.peak},
                               {"reserved", memory.reserved}})
      .text;
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const DeviceMemory& memory) {
  return detail::write_text(stream, to_string(memory));
}

}  // namespace lovely
#endif
