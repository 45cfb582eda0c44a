// The fused CUDA reducer: two launches and one copy back, all on the current stream.
#pragma once

#include <ATen/ops/empty.h>

#include <array>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/cuda/api.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/memory/storage.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cuda/module.hpp"
#include "lovely/detail/reduce/cuda/partials.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Serves a source that has one part, of a real dtype. Throws cuda_api::Failure where the ATen
/// reducer should take over.
class CudaReducer final : public Reducer {
 public:
  /// With `count_at_once`, the histogram's range must be this part's own; `scan` then counts too.
  CudaReducer(cuda_api::Runtime& runtime, const at::Tensor& part, bool count_at_once)
      : runtime_(runtime),
        scalar_(dtype_of(part).scalar),
        module_(module_for(runtime, part.device().index(), scalar_)),
        count_at_once_(count_at_once),
        array_(kernel_array(strided_memory(part, Strided::Order::Memory))),
        blocks_(blocks_for(array_.count)),
        scratch_(at::empty({int64_t{blocks_} * int64_t{sizeof(cuda_kernel::Partial)}},
                           part.options().dtype(c10::kByte))) {}

  void scan(const at::Tensor& /*part*/, int64_t repeats) override {
    repeats_ = repeats;
    launch(module_.scan, {});
    if (count_at_once_) launch(module_.count, {});
  }

  Stats stats() override {
    results_ = scratch_.cpu();
    return repeated(stats_of_partials(partials(), blocks_, scalar_, array_.count), repeats_);
  }

  void count(const at::Tensor& /*part*/, int64_t /*repeats*/, const Edges& edges) override {
    if (!count_at_once_) launch(module_.count, kernel_edges(edges, scalar_));
  }

  EdgeCounts edge_counts(const Edges& /*edges*/) override {
    if (!count_at_once_) results_ = scratch_.cpu();
    EdgeCounts counts{};
    add_counts(counts, counts_of_partials(partials(), blocks_), repeats_);
    return counts;
  }

 private:
  const cuda_kernel::Partial* partials() const {
    return reinterpret_cast<const cuda_kernel::Partial*>(first_element(results_));
  }

  void launch(cuda_api::Handle kernel, cuda_kernel::GivenEdges edges) {
    void* scratch = scratch_.data_ptr();
    std::array<void*, 3> arguments{&array_, &scratch, &edges};  // `scan` takes the first two.
    const cuda_api::Handle stream = current_stream(runtime_, scratch_.device());
    const cuda_api::Driver& driver = runtime_.driver;
    const ContextScope scope(driver, module_.context);
    check_driver(driver, "cuLaunchKernel",
                 driver.cuLaunchKernel(kernel, blocks_, 1, 1, cuda_kernel::kThreads, 1, 1, 0,
                                       stream, arguments.data(), nullptr));
  }

  const cuda_api::Runtime& runtime_;
  Scalar scalar_;
  const cuda_api::Module& module_;
  bool count_at_once_;
  cuda_kernel::Array array_;
  unsigned blocks_;
  at::Tensor scratch_;
  at::Tensor results_;
  int64_t repeats_ = 1;
};

LOVELY_END_DETAIL
