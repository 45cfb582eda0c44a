// Copies a nested value to a device or a dtype.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/helpers/device_argument.hpp"
#include "lovely/detail/walk/copy.hpp"
#include "lovely/detail/walk/walk.hpp"

namespace lovely {

namespace detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype);

LOVELY_API void check_castable(const Contents& contents);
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
/// tied stay tied. Gradients flow back through the copy. Numbers, strings and undefined tensors
/// pass through. Throws c10::Error for a dtype that is not floating, a device that is not there, or
/// a leaf whose tensors would stay behind: a module, an optimizer, or a struct without `Members`.
template <class T>
[[nodiscard]] T cast_to_device(const T& value, const detail::DeviceArgument& device,
                               std::optional<c10::ScalarType> dtype = std::nullopt) {
  const detail::Copier copy("cast_to_device", detail::make_caster(device, dtype));
  detail::check_castable(detail::Walker("cast_to_device").contents_of(value));
  return copy(value);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/cast-inl.hpp"
#endif
