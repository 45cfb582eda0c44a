// What the macros of lovely/check.hpp expand to.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

struct CheckSite {
  const char* function;
  const char* file;
  uint32_t line;
  const char* expression;
};

/// Any integer, so that a size_t in braces is no narrowing.
struct ExpectedSize {
  template <class Integer,
            class = std::enable_if_t<std::is_integral_v<Integer> || std::is_enum_v<Integer>>>
  // NOLINTNEXTLINE(google-explicit-constructor)
  ExpectedSize(Integer size) : value(static_cast<int64_t>(size)) {}

  int64_t value;
};

/// Defined in check-inl.hpp.
LOVELY_API void check_finite(const CheckSite& site, const at::Tensor& t);
LOVELY_API void check_shape(const CheckSite& site, const at::Tensor& t, c10::IntArrayRef expected);
LOVELY_API void check_shape(const CheckSite& site, const at::Tensor& t,
                            std::initializer_list<ExpectedSize> expected);

}  // namespace lovely::detail
