// The definitions of what lovely/cast.hpp declares.
#pragma once

#include <optional>
#include <unordered_map>

#include "lovely/cast.hpp"
#include "lovely/detail/helpers/device_choice.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/walk/boxed.hpp"

namespace lovely::detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype) {
  TORCH_CHECK_VALUE(!dtype || c10::isFloatingType(*dtype),
                    "lovely::cast_to_device: the dtype must be floating-point, but got ", *dtype);
  std::unordered_map<const c10::TensorImpl*, at::Tensor> copies;
  return [target = resolve(device), dtype, copies](const at::Tensor& t) mutable {
    if (!t.defined()) return t;
    at::Tensor& copy = copies[&impl_of(t)];
    if (copy.defined()) return copy;
    copy = t.to(target.value_or(t.device()),
                dtype && t.is_floating_point() ? *dtype : t.scalar_type());
    if (copy.is_same(t)) copy = t.clone();  // Unlike to(copy=true), it works for every layout.
    return copy;
  };
}

}  // namespace lovely::detail
