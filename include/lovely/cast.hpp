// Copies a nested value to a device or a dtype.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/helpers/device_argument.hpp"
#include "lovely/detail/walk/copy.hpp"

namespace lovely {

namespace detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype);

}  // namespace detail

/// A deep copy of a nested value, with every tensor on `device` and every floating-point one as
/// `dtype`. Either may be absent.
///
///     auto on_gpu = lovely::cast_to_device(batch, "cuda", at::kBFloat16);
///
/// `device` is a Device or DeviceType, a string such as "cuda:1", the index of an accelerator, or
/// std::nullopt; also any of them in a std::optional.
///
/// It always copies, and shares no tensor memory or container with the input. Tensors that are
/// tied stay tied. Gradients flow back through the copy. Other leaves and undefined tensors pass
/// through; so do modules, with one warning.
/// Throws c10::Error for a dtype that is not floating, or a device that is not there.
template <class T>
T cast_to_device(const T& value, const detail::DeviceArgument& device,
                 std::optional<c10::ScalarType> dtype = std::nullopt) {
  return detail::Copier("cast_to_device", detail::make_caster(device, dtype))(value);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/cast-inl.hpp"
#endif
