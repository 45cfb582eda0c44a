// Whether two tensors, containers or modules are close, and if not, why.
#pragma once

#include <ATen/core/Tensor.h>

#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/named_tensors.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/compare.hpp"

namespace lovely {

/// Compares two tensors of any kinds, on any devices. Shapes are never broadcast.
///
///     const auto result = lovely::compare(output, from_python);
///     if (!result) std::cerr << result << '\n';
///
/// Dense values stream through the host in a few MiB. Deterministic. Throws c10::Error if a
/// tolerance is negative or NaN.
LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                              const Tolerance& tolerance = {});

namespace detail {
LOVELY_API ContainerComparison compare_named(const NamedTensors& actual,
                                             const NamedTensors& expected,
                                             const Tolerance& tolerance);
}

/// Compares two modules or nested values, which may be of different types, key by key.
///
///     std::cout << lovely::compare(model, torch::pickle_load(bytes)) << '\n';
template <class Actual, class Expected,
          class = std::enable_if_t<!std::is_convertible_v<const Actual&, at::Tensor> ||
                                   !std::is_convertible_v<const Expected&, at::Tensor>>>
ContainerComparison compare(const Actual& actual, const Expected& expected,
                            const Tolerance& tolerance = {}) {
  return detail::compare_named(detail::named_tensors("compare", actual),
                               detail::named_tensors("compare", expected), tolerance);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/compare/compare-inl.hpp"
#endif
