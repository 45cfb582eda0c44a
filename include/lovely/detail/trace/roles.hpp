// Tells from its schema and its name what an operator reads and writes.
#pragma once

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

inline OperatorRole role_of(const c10::FunctionSchema& schema) {
  const std::string_view full = schema.name();
  const std::string_view name = full.substr(0, 6) == "aten::" ? full.substr(6) : "";
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  const bool overwrites =
      is_one_of({"copy_", "_foreach_copy_", "fill_", "zero_", "_foreach_zero_", "normal_",
                 "uniform_", "bernoulli_", "random_", "exponential_"});
  const bool takes_only_shape =
      name.size() > 5 && (name.substr(name.size() - 5) == "_like" || name.substr(0, 4) == "new_");
  OperatorRole role;
  role.allocates =
      name.find("empty") != std::string_view::npos || is_one_of({"resize_", "resize_as_", "set_"});
  role.only_moves = is_one_of({"copy_",          "_foreach_copy_",
                               "clone",          "to",
                               "_to_copy",       "contiguous",
                               "reshape",        "flatten",
                               "pin_memory",     "index_put_",
                               "index_copy_",    "index_fill_",
                               "scatter_",       "put_",
                               "masked_fill_",   "masked_scatter_",
                               "fill_diagonal_", "triu_",
                               "tril_",          "squeeze_",
                               "unsqueeze_",     "t_",
                               "transpose_",     "as_strided_",
                               "detach_",        "requires_grad_"});
  for (const c10::Argument& argument : schema.arguments()) {
    const bool written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const bool unread =
        argument.is_out() || ((overwrites || takes_only_shape) && role.parameters.empty());
    role.parameters.push_back({argument.name(), !unread, written});
  }
  return role;
}

LOVELY_END_DETAIL
