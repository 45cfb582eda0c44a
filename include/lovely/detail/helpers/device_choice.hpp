// From a DeviceArgument to a device that is there.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <variant>

#include "lovely/detail/config.hpp"
#include "lovely/detail/helpers/device_argument.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/libtorch/message.hpp"

LOVELY_BEGIN_DETAIL

inline c10::Device accelerator_at(int64_t index) {
  const std::optional<c10::DeviceType> type = accelerator_type();
  const int count = type ? device_count(*type) : 0;
  LOVELY_ENSURE_VALUE(index >= 0 && index < count,
                      "lovely::cast_to_device: an index must be that of one of the ", count,
                      " accelerators, but got ", index);
  return {*type, static_cast<c10::DeviceIndex>(index)};
}

inline c10::Device device_named(const std::string& name) {
  try {
    return {name};
  } catch (const c10::Error&) {
    C10_THROW_ERROR(
        ValueError,
        "lovely::cast_to_device: a string must name a device, as \"cuda:0\" does, but got \"" +
            name + '"');
  }
}

inline std::optional<c10::Device> resolve(const DeviceArgument& argument) {
  const auto& choice = argument.choice;
  if (std::holds_alternative<std::monostate>(choice)) return std::nullopt;
  if (const auto* index = std::get_if<int64_t>(&choice)) return accelerator_at(*index);
  const auto* name = std::get_if<std::string>(&choice);
  const c10::Device device = name != nullptr ? device_named(*name) : std::get<c10::Device>(choice);
  LOVELY_ENSURE_VALUE(device.is_cpu() || device.is_meta() ||
                          std::max<int>(device.index(), 0) < device_count(device.type()),
                      "lovely::cast_to_device: the device must be available, but got ",
                      device.str());
  return device;
}

LOVELY_END_DETAIL
