// Tells from its schema and its name what an operator reads and writes.
#pragma once

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// What an operator does with its arguments.
struct OperatorRole {
  struct Parameter {
    std::string name;
    bool is_read;
    bool is_written;
  };
  std::vector<Parameter> parameters;
  /// Its result is uninitialised memory.
  bool allocates = false;
  /// It passes values on without computing, so a NaN that it meets may be uninitialised memory.
  bool only_moves = false;
};

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

// The operators that only move values. Each name also stands for its in-place form.
inline constexpr std::string_view kMovers[] = {"_foreach_copy",
                                               "_to_copy",
                                               "as_strided",
                                               "cat",
                                               "clone",
                                               "concat",
                                               "constant_pad_nd",
                                               "contiguous",
                                               "copy",
                                               "detach",
                                               "fill_diagonal",
                                               "flatten",
                                               "flip",
                                               "gather",
                                               "index",
                                               "index_copy",
                                               "index_fill",
                                               "index_put",
                                               "index_select",
                                               "masked_fill",
                                               "masked_scatter",
                                               "pad",
                                               "pin_memory",
                                               "put",
                                               "repeat",
                                               "repeat_interleave",
                                               "requires_grad",
                                               "reshape",
                                               "roll",
                                               "scatter",
                                               "select_scatter",
                                               "slice_scatter",
                                               "squeeze",
                                               "stack",
                                               "t",
                                               "tile",
                                               "to",
                                               "transpose",
                                               "tril",
                                               "triu",
                                               "type_as",
                                               "unsqueeze"};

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
  const auto moves = [&](std::string_view base) {
    return name == base || (name.size() == base.size() + 1 && name.substr(0, base.size()) == base &&
                            name.back() == '_');
  };
  role.only_moves = std::any_of(std::begin(kMovers), std::end(kMovers), moves);
  for (const c10::Argument& argument : schema.arguments()) {
    // The normalisations update their running statistics without saying so.
    const bool written = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                         argument.name() == "running_mean" || argument.name() == "running_var";
    const bool unread =
        argument.is_out() || ((overwrites || takes_only_shape) && role.parameters.empty());
    role.parameters.push_back({argument.name(), !unread, written});
  }
  return role;
}

LOVELY_END_DETAIL
