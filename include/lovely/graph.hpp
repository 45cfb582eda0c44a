// The autograd graph behind a tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/graph.hpp"

namespace lovely {

/// The nodes that `t.backward()` would run, as a tree with its leaves summarized.
///
///     std::cout << lovely::graph(loss) << '\n';
///
/// Visits each node once, without recursion. Throws c10::Error if an option is out of range.
[[nodiscard]] LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& options = {});

/// The same, with the options of its summaries and its text.
[[nodiscard]] LOVELY_API Graph graph(const at::Tensor& t, const GraphOptions& limits,
                                     const Options& options);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/graph/graph-inl.hpp"
#endif
