// A tensor's layout and memory.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/types/describe.hpp"

namespace lovely {

namespace detail {
/// Without its graph, which takes time to walk.
LOVELY_API Description describe_alone(const at::Tensor& t);
}  // namespace detail

/// Shape, strides, sizes in bytes and flags of any tensor, and what its graph keeps alive. Reads no
/// values and never throws.
///
///     std::cout << lovely::describe(batch[0]) << '\n';  // Shows that it keeps the batch alive.
[[nodiscard]] LOVELY_API Description describe(const at::Tensor& t);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/describe/describe-inl.hpp"
#endif
