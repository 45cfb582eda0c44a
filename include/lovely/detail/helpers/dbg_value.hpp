// What LOVELY_DBG expands to.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// Defined in dbg-inl.hpp.
LOVELY_API void print_dbg(const char* file, int line, const char* expression, const at::Tensor& t);

/// A temporary comes back by value, so that a reference to the result does not dangle.
template <class T>
T dbg(const char* file, int line, const char* expression, T&& value) {
  print_dbg(file, line, expression, value);
  return std::forward<T>(value);
}

}  // namespace lovely::detail
