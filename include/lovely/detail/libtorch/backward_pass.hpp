// The backward pass that is running on this thread. Only the tracers pay for these includes.
#pragma once

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

// This brings in every operator there is, unless it follows those of internals.hpp and has the
// switch.
#pragma push_macro("AT_PER_OPERATOR_HEADERS")
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif
#include <torch/csrc/autograd/graph_task.h>
#pragma pop_macro("AT_PER_OPERATOR_HEADERS")

LOVELY_BEGIN_DETAIL

/// Whether it was started with `retain_graph`.
inline bool keeps_graph_after_backward() {
  return torch::autograd::get_current_graph_task_keep_graph();
}

/// A number for each backward pass.
inline int current_backward_pass() { return torch::autograd::get_current_graph_task_id(); }

LOVELY_END_DETAIL
