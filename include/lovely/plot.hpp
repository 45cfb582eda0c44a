// A large histogram in the terminal.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/plot.hpp"

namespace lovely {

/// A histogram of every finite value, under the summary line.
///
///     std::cout << lovely::plot(weights, {.log_counts = true}) << '\n';
///
/// Counts on the tensor's device, and reads it twice for any number of bins. Deterministic. Any
/// tensor will do; throws c10::Error if an option is out of range.
[[nodiscard]] LOVELY_API Plot plot(const at::Tensor& t, const PlotOptions& options = {});

/// The same, with the options of its summary and its text.
[[nodiscard]] LOVELY_API Plot plot(const at::Tensor& t, const PlotOptions& plot_options,
                                   const Options& options);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/plot/plot-inl.hpp"
#endif
