// The definitions of what lovely/cast.hpp declares.
#pragma once

#include <optional>

#include "lovely/cast.hpp"
#include "lovely/detail/helpers/caster.hpp"
#include "lovely/detail/helpers/device_choice.hpp"
#include "lovely/detail/walk/boxed.hpp"

namespace lovely::detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype) {
  TORCH_CHECK_VALUE(!dtype || c10::isFloatingType(*dtype),
                    "lovely::cast_to_device: the dtype must be floating-point, but got ", *dtype);
  return Caster(resolve(device), dtype);
}

}  // namespace lovely::detail
