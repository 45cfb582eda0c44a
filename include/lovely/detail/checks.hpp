// Checks of arguments. An error names the function, the rule and the offending value.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/Exception.h>

#include <cstdint>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

inline void check_at_least(const char* function, const char* name, int64_t value, int64_t low) {
  TORCH_CHECK_VALUE(value >= low, "lovely::", function, ": ", name, " must be at least ", low,
                    ", but got ", value);
}

inline void check_between(const char* function, const char* name, int64_t value, int64_t low,
                          int64_t high) {
  TORCH_CHECK_VALUE(low <= value && value <= high, "lovely::", function, ": ", name,
                    " must be from ", low, " to ", high, ", but got ", value);
}

inline void check_strided(const char* function, const char* name, const at::Tensor& t) {
  TORCH_CHECK_VALUE(t.defined(), "lovely::", function, ": ", name,
                    " must be defined, but got an undefined tensor");
  TORCH_CHECK_VALUE(!t.is_nested() && t.layout() == c10::kStrided, "lovely::", function, ": ", name,
                    " must be strided, but got the layout ",
                    t.is_nested() ? "Nested" : c10::str(t.layout()));
}

LOVELY_END_DETAIL
