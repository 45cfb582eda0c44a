// The definitions of what lovely/collect.hpp declares.
#pragma once

#include "lovely/collect.hpp"
#include "lovely/detail/walk/walk.hpp"

namespace lovely {

template <class T>
std::unordered_set<c10::Device> collect_devices(const T& value) {
  std::unordered_set<c10::Device> devices;
  for (const auto& found :
       detail::Walker("collect_devices", detail::Wants::Tensors, detail::FileTensors::Unread)
           .contents_of(value)
           .tensors) {
    if (found.tensor.defined()) devices.insert(found.tensor.device());
  }
  return devices;
}

template <class T>
std::unordered_set<c10::ScalarType> collect_floating_point_dtypes(const T& value) {
  std::unordered_set<c10::ScalarType> dtypes;
  for (const auto& found : detail::Walker("collect_floating_point_dtypes", detail::Wants::Tensors,
                                          detail::FileTensors::Unread)
                               .contents_of(value)
                               .tensors) {
    const at::Tensor& t = found.tensor;
    if (t.defined() && t.is_floating_point()) dtypes.insert(t.scalar_type());
  }
  return dtypes;
}

}  // namespace lovely
