// Assertions on tensors. They are the same with and without NDEBUG.
#pragma once

#include "lovely/detail/check/arguments.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/summarize.hpp"

/// Throws c10::Error, with the place, the expression and the summary, if the tensor holds a NaN or
/// an Inf, or has values that cannot be checked. It reads the tensor once, and waits for its
/// device.
///
///     LOVELY_CHECK_FINITE(loss);
#define LOVELY_CHECK_FINITE(...)                                                           \
  ::lovely::detail::check_finite({__builtin_FUNCTION(), __FILE__, __LINE__, #__VA_ARGS__}, \
                                 (__VA_ARGS__))

/// Throws such an error unless the tensor has these sizes, of which -1 stands for any. It reads no
/// data, until it has failed and makes the summary.
///
///     LOVELY_CHECK_SHAPE(x, {batch, -1, 64});
///     LOVELY_CHECK_SHAPE(output, target.sizes());
#define LOVELY_CHECK_SHAPE(tensor, ...)                                                        \
  ::lovely::detail::check_shape({__builtin_FUNCTION(), __FILE__, __LINE__, #tensor}, (tensor), \
                                __VA_ARGS__)

#if LOVELY_DEFINITIONS
#include "lovely/detail/check/check-inl.hpp"
#endif
