// What `device_memory` returns. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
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

/// "allocated=12 MiB peak=99 MiB reserved=128 MiB"
[[nodiscard]] LOVELY_API std::string to_string(const DeviceMemory& memory);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const DeviceMemory& memory);

/// Writes the text of `to_string`.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const DeviceMemory& memory);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::DeviceMemory)

#if LOVELY_DEFINITIONS
#include "lovely/detail/describe/json-inl.hpp"
#include "lovely/detail/describe/text-inl.hpp"
#endif
