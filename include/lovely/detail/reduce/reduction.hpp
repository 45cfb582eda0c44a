// The one place that picks a device's reducer.
#pragma once

#include <memory>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/cuda/api.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/memory/elements.hpp"
#include "lovely/detail/reduce/aten/reducer.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"
#include "lovely/detail/reduce/cuda/reducer.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/options.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Stays false until tests/gpu/run has passed on a real GPU.
inline constexpr bool kCudaKernelByDefault = false;

/// The two passes over one source: `scan`, and then `count` if a histogram is wanted.
class Reduction {
 public:
  /// `own_histogram` promises that `count` will be over the range that `scan` finds.
  Reduction(const Source& source, const Options& options, bool own_histogram)
      : source_(source),
        use_cuda_kernel_(options.cuda_kernel.value_or(kCudaKernelByDefault)),
        own_histogram_(own_histogram) {}

  Stats scan() {
    for_each_part(
        [](Reducer& reducer, const at::Tensor& part, int64_t n) { reducer.scan(part, n); });
    Stats total;
    for (Reducer* reducer : {host_.get(), device_.get()}) {
      if (reducer != nullptr) total = merge(total, reducer->stats());
    }
    return total;
  }

  EdgeCounts count(const Edges& edges) {
    for_each_part(
        [&](Reducer& reducer, const at::Tensor& x, int64_t n) { reducer.count(x, n, edges); });
    EdgeCounts total{};
    for (Reducer* reducer : {host_.get(), device_.get()}) {
      if (reducer != nullptr) add_counts(total, reducer->edge_counts(edges));
    }
    return total;
  }

  /// The first pass, and the second if the histogram was promised and there are values for one.
  Stats both_passes() {
    Stats stats = scan();
    if (own_histogram_ && deserves_histogram(stats)) {
      stats.histogram = histogram_from(count(edges_between(*stats.min, *stats.max)), stats);
    }
    return stats;
  }

  /// The reducer that ran, as Summary::reducer names it.
  const char* reducer_name() const { return name_; }
  bool ran_on_host() const { return !device_; }

  /// Why that reducer ran and not the device's fastest; "" if it is the fastest.
  const std::string& reducer_reason() const { return reason_; }

 private:
  template <class Visit>
  void for_each_part(Visit visit) {
    bool first = true;
    source_.for_each_part([&](const at::Tensor& stored, int64_t repeats) {
      const bool copy = first && !stored.is_cpu() && stored.numel() <= kSmallTensor;
      first = false;
      if (copy && !small_copy_.defined()) small_copy_ = copy_to_host(stored);
      const at::Tensor& part = copy ? small_copy_ : stored;
      try {
        visit(reducer_for(part), part, repeats);
      } catch (const cuda_api::Failure& failure) {
        visit(use_aten(part, failure.what()), part, repeats);
      }
    });
  }

  /// A source can need both: the implicit zeros of a sparse tensor are on the host.
  Reducer& reducer_for(const at::Tensor& part) {
    if (part.is_cpu()) {
      if (!host_) host_ = std::make_unique<CpuReducer>(dtype_of(part).encoding());
      return *host_;
    }
    if (device_) return *device_;
    cuda_api::Runtime* runtime = cuda_runtime_for(part.device());
    if (runtime == nullptr) return use_aten(part, "this device has no fused kernel");
    if (!use_cuda_kernel_) return use_aten(part, "the option cuda_kernel is off");
    if (part.is_complex() || !source_.is_one_part()) {
      return use_aten(part, "the fused kernel takes only dense real tensors");
    }
    device_ = std::make_unique<CudaReducer>(*runtime, part, own_histogram_);
    name_ = "cuda";
    return *device_;
  }

  Reducer& use_aten(const at::Tensor& part, const char* reason) {
    device_ = std::make_unique<AtenReducer>(part);
    name_ = "aten";
    reason_ = reason;
    return *device_;
  }

  const Source& source_;
  bool use_cuda_kernel_;
  bool own_histogram_;
  at::Tensor small_copy_;
  std::unique_ptr<Reducer> host_;
  std::unique_ptr<Reducer> device_;
  const char* name_ = "cpu";
  std::string reason_;
};

LOVELY_END_DETAIL
