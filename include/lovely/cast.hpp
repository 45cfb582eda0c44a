// Copies a nested value to a device or a dtype.
#pragma once

#include <optional>

#include "lovely/detail/device_argument.hpp"
#include "lovely/detail/walk/walk.hpp"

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
/// It always copies, and shares no tensor memory or container with the input. A tensor that appears
/// twice is copied once. Gradients flow back through the copy. Other leaves and undefined tensors
/// pass through. Throws c10::Error for a dtype that is not floating, or a device that is not there.
template <class T>
T cast_to_device(const T& value, const detail::DeviceArgument& device,
                 std::optional<c10::ScalarType> dtype = std::nullopt) {
  return detail::Copier("cast_to_device", detail::make_caster(device, dtype))(value);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include <unordered_map>

#include "lovely/detail/device_choice.hpp"

namespace lovely::detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype) {
  TORCH_CHECK_VALUE(!dtype || c10::isFloatingType(*dtype),
                    "lovely::cast_to_device: the dtype must be floating-point, but got ", *dtype);
  std::unordered_map<const c10::TensorImpl*, at::Tensor> copies;
  return [target = resolve(device), dtype, copies](const at::Tensor& t) mutable {
    if (!t.defined()) return t;
    at::Tensor& copy = copies[t.unsafeGetTensorImpl()];
    if (copy.defined()) return copy;
    copy = t.to(target.value_or(t.device()),
                dtype && t.is_floating_point() ? *dtype : t.scalar_type());
    if (copy.is_same(t)) copy = t.clone();  // Unlike to(copy=true), it works for every layout.
    return copy;
  };
}

}  // namespace lovely::detail
#endif
