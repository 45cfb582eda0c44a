// The definitions of what lovely/collect.hpp declares.
#pragma once

#include <string>

#include "lovely/collect.hpp"
#include "lovely/detail/walk/walk.hpp"

namespace lovely {

template <class T>
std::unordered_set<c10::Device> collect_devices(const T& value) {
  std::unordered_set<c10::Device> devices;
  detail::for_each_tensor("collect_devices", value, [&](const std::string&, const at::Tensor& t) {
    if (t.defined()) devices.insert(t.device());
  });
  return devices;
}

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
