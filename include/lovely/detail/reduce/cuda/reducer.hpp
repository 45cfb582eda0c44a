// The fused CUDA reducer: two launches and one copy back, all on the current stream.
#pragma once

#include <ATen/ops/empty.h>

#include <array>
#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/reduce/aten/edge_counter.hpp"
#include "lovely/detail/reduce/cuda/module.hpp"
#include "lovely/detail/reduce/cuda/partials.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

/// Serves a source that has one part, of a real dtype. `scan` throws cuda_api::Failure where the
/// ATen reducer should take over.
class CudaReducer final : public Reducer {
 public:
  /// With `count_at_once`, `scan` also counts the line's bins over this part's own range, and the
  /// first `count` must be for those.
  CudaReducer(const cuda_api::Runtime& runtime, cuda_api::Module module, const at::Tensor& part,
              bool count_at_once)
      : runtime_(runtime),
        scalar_(dtype_of(part).scalar),
        module_(std::move(module)),
        count_at_once_(count_at_once),
        count_(part.numel()),
        array_(kernel_array(strided_memory(part, Strided::Order::Memory))),
        blocks_(blocks_for(count_, module_.processors)),
        scratch_(at::empty({int64_t{blocks_} * int64_t{sizeof(cuda_kernel::Partial)}},
                           part.options().dtype(c10::kByte))) {}

  void scan(const at::Tensor& /*part*/, int64_t repeats, Readback& readback) override {
    repeats_ = repeats;
    launch(module_.scan, {});
    if (count_at_once_) launch(module_.count, {});
    results_ = readback.request(scratch_);
  }

  Progress end_round() override {
    stats_ = repeated(stats_of_partials(partials(), blocks_, scalar_, count_), repeats_);
    return Progress::All;
  }

  Stats stats() const override { return stats_; }

  /// The kernel counts only the line's number of bins.
  void count(const at::Tensor& part, int64_t repeats, const Edges& edges) override {
    if (count_at_once_) return;
    try {
      if (edges.size() == kEdges) return launch(module_.count, kernel_edges(edges, scalar_));
    } catch (const cuda_api::Failure&) {  // NOLINT(bugprone-empty-catch): the operators take over.
    }
    counter_.emplace(part, Widening(part, kUsualScratch), edges, stats_.nan).add(part, repeats);
  }

  bool request_counts(Readback& readback) override {
    if (std::exchange(count_at_once_, false)) return false;
    if (counter_) {
      counter_->request(readback);
    } else {
      results_ = readback.request(scratch_);
    }
    return true;
  }

  EdgeCounts edge_counts() override {
    if (counter_) return std::exchange(counter_, std::nullopt)->counts();
    EdgeCounts counts;
    add_counts(counts, counts_of_partials(partials(), blocks_), repeats_);
    return counts;
  }

 private:
  const cuda_kernel::Partial* partials() const {
    return reinterpret_cast<const cuda_kernel::Partial*>(first_element(results_.get()));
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
  cuda_api::Module module_;
  bool count_at_once_;
  int64_t count_;
  cuda_kernel::Array array_;
  unsigned blocks_;
  at::Tensor scratch_;
  Readback::Ticket results_;
  int64_t repeats_ = 1;
  Stats stats_;
  std::optional<AtenEdgeCounter> counter_;
};

LOVELY_END_DETAIL
