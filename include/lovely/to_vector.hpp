// A tensor's values in a std::vector.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/helpers/value_sink.hpp"

namespace lovely {

/// The logical values in row-major order, from any device and of any kind.
///
///     lovely::to_vector<int>(at::arange(4).view({2, 2}).t());  // {0, 2, 1, 3}
///
/// T is an arithmetic type, a complex one, c10::Half or c10::BFloat16. Fractions are cut or rounded
/// as by static_cast. Throws c10::Error if a value is out of T's range or would lose an imaginary
/// part, or if the tensor has no values to read.
template <class T>
[[nodiscard]] std::vector<T> to_vector(const at::Tensor& t) {
  return detail::values_as<T>(t);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/to_vector-inl.hpp"
#endif
