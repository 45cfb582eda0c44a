// All the tensors of a model or a container, a row each.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/table.hpp"

namespace lovely {

namespace detail {
LOVELY_API Table table_of(const Contents& contents, const TableOptions& table_options,
                          const Options& options);
}

/// A table under the given options, in place of the default ones.
template <class T>
[[nodiscard]] Table table(const T& value, const TableOptions& table_options,
                          const Options& options) {
  return detail::table_of(
      detail::Walker("table", detail::Wants::Modules, detail::FileTensors::Unread)
          .contents_of_argument(value),
      table_options, options);
}

/// Summarizes each tensor of a module, an optimizer or a nested value, and lists what it could not
/// look into.
///
///     std::cout << lovely::table(model, {.contains = "attn"}) << '\n';
///
/// Reduces each tensor whose name passes `contains`, and waits at most three times for each device.
/// Throws c10::Error if an option is
/// out of range.
template <class T>
[[nodiscard]] Table table(const T& value, const TableOptions& options = {}) {
  return lovely::table(value, options, default_options());
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/table/table-inl.hpp"
#endif
