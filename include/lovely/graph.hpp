// The autograd graph behind a tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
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

namespace detail {
LOVELY_API Graph graph_of(const at::Tensor& t, const Contents& model, const GraphOptions& limits,
                          const Options& options);
}

/// The same, where each leaf of the model has its name. `model` is a module, or any nested value.
///
///     std::cout << lovely::graph(loss, model) << '\n';
template <class Model, class = std::enable_if_t<!std::is_convertible_v<Model, GraphOptions>>>
[[nodiscard]] Graph graph(const at::Tensor& t, const Model& model,
                          const GraphOptions& limits = {}) {
  return detail::graph_of(t, detail::Walker("graph").contents_of_argument(model), limits,
                          default_options());
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/graph/graph-inl.hpp"
#endif
