// The ways in which a caller can name a device.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "lovely/detail/libtorch/optional.hpp"
#include "lovely/detail/walk/traits.hpp"

namespace lovely::detail {

struct DeviceArgument {
  DeviceArgument() = default;

  /// This is implicit, so that callers pass a device as they have it.
  template <class T>
  DeviceArgument(const T& device) {  // NOLINT(google-explicit-constructor)
    if constexpr (kHas<Optional, T>) {
      if (device.has_value()) *this = DeviceArgument(*device);
    } else if constexpr (std::is_integral_v<T>) {
      choice = static_cast<int64_t>(device);
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      choice = std::string(device);
    } else if constexpr (std::is_convertible_v<const T&, c10::Device>) {
      choice = c10::Device(device);
    } else {
      static_assert(
          std::is_same_v<T, std::nullopt_t> || std::is_convertible_v<const T&, OptionalDevice>,
          "expected a device; to change only the dtype, pass std::nullopt before it");
    }
  }

  std::variant<std::monostate, c10::Device, std::string, int64_t> choice;
};

}  // namespace lovely::detail
