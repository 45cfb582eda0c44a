// Whether two tensors, containers or modules are close, and if not, why.
#pragma once

#include <ATen/core/Tensor.h>

#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/compare.hpp"

namespace lovely {

/// Compares two tensors of any kinds, on any devices. Shapes are never broadcast.
///
///     const auto result = lovely::compare(output, from_python);
///     if (!result) std::cerr << result << '\n';
///
/// It works on the tensors' device if they share one, and else streams them through the host in a
/// few MiB. Two sparse tensors cost their entries. Deterministic. Throws c10::Error if a tolerance
/// is negative or NaN.
[[nodiscard]] LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                                            const Tolerance& tolerance = {});

/// The same, with the options of its summaries and its text.
[[nodiscard]] LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                                            const Tolerance& tolerance, const Options& options);

namespace detail {
LOVELY_API ContainerComparison compare_contents(const Contents& actual, const Contents& expected,
                                                const Tolerance& tolerance, const Options& options);
}

/// Compares two modules, optimizers or nested values, under the given options.
template <class Actual, class Expected,
          class = std::enable_if_t<!std::is_convertible_v<const Actual&, at::Tensor> ||
                                   !std::is_convertible_v<const Expected&, at::Tensor>>>
[[nodiscard]] ContainerComparison compare(const Actual& actual, const Expected& expected,
                                          const Tolerance& tolerance, const Options& options) {
  detail::Walker walker("compare", detail::Wants::Values, detail::FileTensors::Unread);
  const detail::Contents wanted = walker.contents_of_argument(expected);
  return detail::compare_contents(walker.contents_of_argument(actual), wanted, tolerance, options);
}

/// Compares two modules, optimizers or nested values, which may be of different types, key by key.
/// It judges tensors, numbers and strings. What it cannot look into makes the result false, unless
/// the tolerance ignores it.
///
///     std::cout << lovely::compare(model, other_model) << '\n';
template <class Actual, class Expected,
          class = std::enable_if_t<!std::is_convertible_v<const Actual&, at::Tensor> ||
                                   !std::is_convertible_v<const Expected&, at::Tensor>>>
[[nodiscard]] ContainerComparison compare(const Actual& actual, const Expected& expected,
                                          const Tolerance& tolerance = {}) {
  return lovely::compare(actual, expected, tolerance, default_options());
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/compare/compare-inl.hpp"
#endif
