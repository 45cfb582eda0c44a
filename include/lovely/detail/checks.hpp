// Checks of arguments. An error names the function, the rule and the offending value.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/Exception.h>

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"

LOVELY_BEGIN_DETAIL

inline void check_at_least(const char* function, const char* name, int64_t value, int64_t low) {
  LOVELY_ENSURE_VALUE(value >= low, "lovely::", function, ": ", name, " must be at least ", low,
                      ", but got ", value);
}

inline void check_between(const char* function, const char* name, int64_t value, int64_t low,
                          int64_t high) {
  LOVELY_ENSURE_VALUE(low <= value && value <= high, "lovely::", function, ": ", name,
                      " must be from ", low, " to ", high, ", but got ", value);
}

inline void check_strided(const char* function, const char* name, const at::Tensor& t) {
  LOVELY_ENSURE_VALUE(t.defined(), "lovely::", function, ": ", name,
                      " must be defined, but got an undefined tensor");
  LOVELY_ENSURE_VALUE(!t.is_nested() && t.layout() == c10::kStrided, "lovely::", function, ": ",
                      name, " must be strided, but got the layout ",
                      t.is_nested() ? "Nested" : concat(t.layout()));
}

LOVELY_END_DETAIL
