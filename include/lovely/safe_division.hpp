// Keeps a denominator away from zero.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"

namespace lovely {

/// Moves each element away from zero by δ, and zero up, so that nothing lands on zero.
///
///     auto ratio = a / lovely::prepare_for_safe_division(b);
///
/// δ = safety_factor × ε × the largest finite magnitude (1 if that is 0), and at least the dtype's
/// smallest normal number. ε is float64's for float64, and float32's otherwise. Finite stays
/// finite, by stopping at the dtype's largest value. The gradient is the identity. Integers become
/// the default dtype; complex values move along their own direction. No host sync. Throws
/// c10::Error if the factor is negative or not finite.
[[nodiscard]] LOVELY_API at::Tensor prepare_for_safe_division(const at::Tensor& t,
                                                              double safety_factor = 100.0);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/safe_division-inl.hpp"
#endif
