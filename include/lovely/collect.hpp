// Which devices and dtypes a nested value uses.
#pragma once

#include <unordered_set>

#include "lovely/detail/walk/walk.hpp"

namespace lovely {

/// The devices of all the defined tensors in a nested value. Reads no data.
///
///     TORCH_CHECK(lovely::collect_devices(batch).size() == 1);
template <class T>
std::unordered_set<c10::Device> collect_devices(const T& value) {
  std::unordered_set<c10::Device> devices;
  detail::for_each_tensor("collect_devices", value, [&](const std::string&, const at::Tensor& t) {
    if (t.defined()) devices.insert(t.device());
  });
  return devices;
}

/// The dtypes of all the floating-point tensors in a nested value; complex ones are not among them.
///
///     bool mixed = lovely::collect_floating_point_dtypes(model->named_parameters()).size() > 1;
template <class T>
std::unordered_set<c10::ScalarType> collect_floating_point_dtypes(const T& value) {
  std::unordered_set<c10::ScalarType> dtypes;
  const auto collect = [&](const std::string& /*path*/, const at::Tensor& t) {
    if (t.defined() && t.is_floating_point()) dtypes.insert(t.scalar_type());
  };
  detail::for_each_tensor("collect_floating_point_dtypes", value, collect);
  return dtypes;
}

}  // namespace lovely
