// All the tensors of a model or a container, a row each.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/named_tensors.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/table.hpp"

namespace lovely {

namespace detail {
LOVELY_API Table table_of(const NamedTensors& tensors, const TableOptions& options);
}

/// Summarizes each parameter and buffer of an nn::Module or a TorchScript module, or each tensor of
/// a nested value.
///
///     std::cout << lovely::table(model, {.contains = "attn"}) << '\n';
///
/// Costs one `summarize` for each name that passes `contains`. Throws c10::Error if an option is
/// out of range.
template <class T>
Table table(const T& value, const TableOptions& options = {}) {
  return detail::table_of(detail::named_tensors("table", value), options);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/table/table-inl.hpp"
#endif
