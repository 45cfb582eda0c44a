// Which devices and dtypes a nested value uses.
#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_set>

#include "lovely/version.hpp"

namespace lovely {

/// The devices of all the defined tensors in a nested value or a module. Reads no data.
///
///     TORCH_CHECK(lovely::collect_devices(batch).size() == 1);
template <class T>
[[nodiscard]] std::unordered_set<c10::Device> collect_devices(const T& value);

/// The dtypes of all the floating-point tensors in a nested value; complex ones are not among them.
///
///     bool mixed = lovely::collect_floating_point_dtypes(model->named_parameters()).size() > 1;
template <class T>
[[nodiscard]] std::unordered_set<c10::ScalarType> collect_floating_point_dtypes(const T& value);

}  // namespace lovely

#include "lovely/detail/helpers/collect-inl.hpp"
