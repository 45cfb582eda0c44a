// Tells from its schema and its name what an operator reads and writes.
#pragma once

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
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
    /// Each of its elements affects only the result's element in the same place.
    bool is_aligned;
    /// It is what a layer works on, as opposed to the layer's weights.
    bool is_layer_input;
  };
  std::vector<Parameter> parameters;
  size_t result_count = 0;
  /// Its result is uninitialised memory.
  bool allocates = false;
  /// It passes values on without computing, so a NaN that it meets may be uninitialised memory.
  bool only_moves = false;
  /// Its first result may be a view of an argument.
  bool makes_view = false;
  /// It cannot turn a +Inf into a -Inf, or the other way round.
  bool keeps_sign = false;
  /// Each element of an input affects only one of the result.
  bool is_reduction = false;
  /// Each of its results comes from the same item of each list.
  bool is_foreach = false;
  /// With a sparse second argument, it touches only those rows of its first.
  bool can_update_sparsely = false;
  /// It talks to other processes, and may return before its result is written.
  bool is_collective = false;
  /// It asks where the NaN are, as a program does before it replaces them.
  bool tests_for_nan = false;
  /// It works element by element, reduces, or only moves values, as an optimizer's operators do.
  bool is_simple = false;
  bool is_embedding = false;
  /// It is in place, but changes no value.
  bool changes_only_metadata = false;
  /// The index of the argument of that name.
  std::optional<size_t> non_blocking;
  /// The index of a result that is only partly written.
  std::optional<size_t> scratch_result;
};

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

// The operators that only move values. Each name also stands for its in-place form.
inline constexpr std::string_view kMovers[] = {"_foreach_copy",
                                               "_make_dual",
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

// Those that compute, but keep the sign of an Inf.
inline constexpr std::string_view kSignKeepers[] = {
    "add",    "amax",    "amin",        "avg_pool2d", "clamp",      "clamp_max", "clamp_min",
    "cumsum", "dropout", "log_softmax", "max",        "max_pool2d", "maximum",   "mean",
    "min",    "minimum", "relu",        "sort",       "sum",        "topk",      "where"};

// Those that work on each element alone, though LibTorch does not tag them as pointwise.
inline constexpr std::string_view kElementwise[] = {
    "_to_copy", "copy",     "divide", "dropout",     "log_softmax", "multiply",
    "rsub",     "subtract", "to",     "true_divide", "type_as"};

// Those that add their first argument to a product, or add to some of its elements.
inline constexpr std::string_view kWithBias[] = {
    "addbmm",    "addmm",        "addmv", "addr",        "baddbmm",       "index_add",
    "index_put", "index_reduce", "put",   "scatter_add", "scatter_reduce"};

/// `is_pointwise` is the operator's tag of that name.
inline OperatorRole role_of(const c10::FunctionSchema& schema, bool is_pointwise) {
  const std::string_view full = schema.name();
  const std::string_view name = full.substr(0, 6) == "aten::" ? full.substr(6) : "";
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  const std::string_view base =
      !name.empty() && name.back() == '_' ? name.substr(0, name.size() - 1) : name;
  const auto is_listed = [&](const auto& names) {
    return std::find(std::begin(names), std::end(names), base) != std::end(names);
  };
  const bool overwrites =
      is_one_of({"copy_", "_foreach_copy_", "fill_", "zero_", "_foreach_zero_", "normal_",
                 "uniform_", "bernoulli_", "random_", "exponential_"});
  const bool takes_only_shape =
      name.size() > 5 && (name.substr(name.size() - 5) == "_like" || name.substr(0, 4) == "new_");

  OperatorRole role;
  role.result_count = schema.returns().size();
  role.allocates =
      name.find("empty") != std::string_view::npos || is_one_of({"resize_", "resize_as_", "set_"});
  role.only_moves = is_listed(kMovers);
  const c10::AliasInfo* alias = role.result_count > 0 ? schema.returns()[0].alias_info() : nullptr;
  role.makes_view = alias != nullptr && !alias->isWrite();
  role.keeps_sign = role.only_moves || is_listed(kSignKeepers);
  role.is_reduction =
      is_one_of({"sum", "nansum", "mean", "prod", "norm", "linalg_vector_norm", "var", "std"});
  role.tests_for_nan =
      is_one_of({"isnan", "isfinite", "isinf", "isposinf", "isneginf", "eq", "ne"});
  role.can_update_sparsely = is_one_of({"add_", "sub_"});
  role.is_foreach = name.substr(0, 9) == "_foreach_";
  role.is_collective = full.substr(0, full.find("::")).find("c10d") != std::string_view::npos;
  if (name == "_ctc_loss") role.scratch_result = 1;

  const bool is_elementwise = is_pointwise || role.is_foreach || is_listed(kElementwise);
  role.is_simple = is_elementwise || role.is_reduction || role.only_moves || overwrites ||
                   is_one_of({"max", "min", "amax", "amin", "maximum", "item"});
  role.is_embedding = name.substr(0, 9) == "embedding";
  role.changes_only_metadata =
      is_one_of({"requires_grad_", "detach_", "squeeze_", "unsqueeze_", "t_", "transpose_",
                 "as_strided_", "retain_grad", "record_stream"});
  for (const c10::Argument& argument : schema.arguments()) {
    const std::string& parameter = argument.name();
    const bool is_first = role.parameters.empty();
    if (parameter == "non_blocking") role.non_blocking = role.parameters.size();
    // The normalisations update their running statistics without saying so.
    const bool written = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                         parameter == "running_mean" || parameter == "running_var";
    // Forward operators leave these only partly written.
    const bool is_scratch =
        !name.empty() && (parameter == "log_alpha" || parameter == "workspace" ||
                          parameter == "reserve" || parameter == "buffer");
    const bool unread =
        argument.is_out() || is_scratch || ((overwrites || takes_only_shape) && is_first);
    const bool is_layer_input = parameter == "input" || parameter == "mat1" ||
                                (role.is_embedding && parameter == "indices") ||
                                (is_first && name == "matmul");
    role.parameters.push_back({parameter, !unread, written && !is_scratch,
                               is_elementwise || (is_first && is_listed(kWithBias)),
                               is_layer_input});
  }
  return role;
}

LOVELY_END_DETAIL
