// The definitions of what reduction.hpp declares. See Note [Parts].
#pragma once

#include <memory>

#include "lovely/detail/reduce/aten/reducer.hpp"
#include "lovely/detail/reduce/cuda/reducer.hpp"
#include "lovely/detail/reduce/cuda/self_check.hpp"
#include "lovely/detail/reduce/reduction.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API std::unique_ptr<Reducer> make_aten_reducer(const at::Tensor& part,
                                                           int64_t scratch) {
  return std::make_unique<AtenReducer>(part, scratch);
}

LOVELY_PART_API std::unique_ptr<Reducer> make_cuda_reducer(cuda_api::Runtime& runtime,
                                                           const at::Tensor& part,
                                                           bool with_line_bins) {
  return std::make_unique<CudaReducer>(runtime, checked_module_for(runtime, part), part,
                                       with_line_bins);
}

LOVELY_END_DETAIL
