// Reduces one source. The one place that picks a device's reducer.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"
#include "lovely/detail/reduce/edge_query.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/detail/storage/readback.hpp"
#include "lovely/options.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Stays false until tests/gpu/run has passed on a real GPU.
inline constexpr bool kCudaKernelByDefault = false;

LOVELY_PART_API std::unique_ptr<Reducer> make_aten_reducer(const at::Tensor& part, int64_t scratch);

LOVELY_PART_API std::unique_ptr<Reducer> make_cuda_reducer(cuda_api::Runtime& runtime,
                                                           const at::Tensor& part,
                                                           bool with_line_bins);

/// Either `scan` it and then `count` at will, or `advance` it together with others.
class Reduction {
 public:
  /// With `own_bins`, it also counts that many equal bins over the range that it finds. The line's
  /// kBins are counted only if the line would show them.
  Reduction(const Source& source, const Options& options, size_t own_bins)
      : source_(source),
        use_cuda_kernel_(options.cuda_kernel.value_or(kCudaKernelByDefault)),
        own_bins_(own_bins) {}

  /// In place of equal bins, it counts the edges that this picks once the range is known.
  using ChooseEdges = std::function<std::vector<Number>(const Stats&)>;
  Reduction(const Source& source, const Options& options, ChooseEdges choose_edges)
      : Reduction(source, options, size_t{0}) {
    choose_edges_ = std::move(choose_edges);
  }

  /// Takes in what the last fetch brought, and starts the next round. Returns whether that needs a
  /// fetch and another call. There are at most three fetches.
  bool advance(Readback& readback) {
    try {
      return next_round(readback);
    } catch (const c10::Error& error) {
      if (!start_again_on_host(error)) throw;
      return next_round(readback);
    }
  }

  /// Before it starts, lets a device take fewer and larger chunks.
  void set_scratch(int64_t bytes) { scratch_ = bytes; }

  /// Before it starts, gives it a reducer that has scanned the whole source, which is on the host.
  void go_on_from(std::unique_ptr<HostReducer> first_pass) {
    host_.emplace(std::move(first_pass));
    has_started_ = true;
  }

  /// Once `advance` has returned false.
  const Stats& stats() const { return stats_; }
  /// Those of `own_bins` or of the chosen edges; empty if they were not counted.
  EdgeCounts own_counts() const { return query_ ? query_->answer(counts_) : counts_; }

  /// What ChooseEdges gave. It is called only if there is a range.
  const std::vector<Number>& chosen_edges() const { return query_->edges(); }

  /// Runs all the rounds.
  const Stats& scan() {
    for (Readback readback; advance(readback);) readback.fetch();
    return stats_;
  }

  /// One more read, after `scan`.
  EdgeCounts count(const Edges& edges) {
    if (edges.empty()) return {};
    Readback readback;
    try {
      if (start_counting(edges, readback)) {
        readback.fetch();
        finish_counting();
      }
    } catch (const c10::Error& error) {
      if (!start_again_on_host(error)) throw;
      scan();
      start_counting(edges, readback);
    }
    return counts_;
  }

  /// The reducer that ran, as Summary::reducer names it.
  const char* reducer_name() const { return name_; }
  bool ran_on_host() const { return !device_; }
  /// Why that reducer ran and not the device's fastest; "" if it is the fastest.
  const std::string& reducer_reason() const { return reason_; }

 private:
  bool next_round(Readback& readback) {
    if (!std::exchange(has_started_, true)) {
      start(readback);
      if (small_copy_ || device_) return true;
    }
    if (small_repeats_ > 0)
      host_for(small_copy_.get()).scan(small_copy_.get(), std::exchange(small_repeats_, 0));
    if (device_ && progress_ != Progress::All) progress_ = device_->end_round();
    if (progress_ != Progress::Nothing)
      stats_ = !device_ ? host_stats() : merge(host_stats(), device_->stats());

    bool waits = progress_ != Progress::All;
    if (is_counting_) {
      finish_counting();
    } else if (progress_ != Progress::Nothing && counts_.empty() && wants_own_bins()) {
      waits |= start_counting(edges_between(*stats_.min, *stats_.max, own_bins_), readback);
    } else if (progress_ != Progress::Nothing && choose_edges_ && !query_ && stats_.min) {
      const Edges& edges = query_.emplace(choose_edges_(stats_), stats_).inside();
      if (!edges.empty()) waits |= start_counting(edges, readback);
    }
    if (progress_ != Progress::All) {
      for_each_part([&](const at::Tensor& part, int64_t repeats) {
        if (!part.is_cpu()) device_->scan(part, repeats, readback);
      });
    }
    if (!waits && own_bins_ == kBins && !counts_.empty())
      stats_.histogram = histogram_from(counts_, stats_);
    return waits;
  }

  /// A device may lack an operator, or the memory for one. Returns false if it cannot be that.
  bool start_again_on_host(const c10::Error& error) {
    if (!device_) return false;
    const std::string message = error.what_without_backtrace();
    reason_ = "the device could not reduce it: " + message.substr(0, message.find_first_of(".\n"));
    name_ = "cpu";
    is_streamed_ = true;
    has_started_ = is_counting_ = false;
    progress_ = Progress::All;
    small_copy_ = {};
    small_repeats_ = 0;
    query_.reset();
    host_.reset();
    device_.reset();
    counts_.clear();
    return true;
  }

  bool wants_own_bins() const {
    return own_bins_ == kBins ? deserves_histogram(stats_)
                              : own_bins_ > 1 && stats_.min != stats_.max;
  }
  Stats host_stats() const { return host_ ? host_->stats() : Stats(); }

  /// A source can need both reducers: the implicit zeros of a sparse tensor are on the host.
  void start(Readback& readback) {
    if (const std::optional<ByteCode> code = source_.byte_code()) counted_bytes_ = parts_of(*code);
    bool is_first = true;
    for_each_part([&](const at::Tensor& part, int64_t repeats) {
      if (part.is_cpu()) {
        host_for(part).scan(part, repeats);
      } else if (is_first && part.numel() <= kSmallTensor) {
        small_copy_ = readback.request(part);
        small_repeats_ = repeats;
      } else {
        start_on_device(part, repeats, readback);
      }
      is_first = false;
    });
  }

  void start_on_device(const at::Tensor& part, int64_t repeats, Readback& readback) {
    progress_ = Progress::Nothing;
    try {
      if (!device_) choose_device_reducer(part);
      device_->scan(part, repeats, readback);
    } catch (const cuda_api::Failure& failure) {
      use_aten(part, failure.what());
      device_->scan(part, repeats, readback);
    }
  }

  /// A magnitude can pass the largest float32, and would then count as +Inf.
  static bool needs_the_host(const at::Tensor& part) {
    return part.is_complex() && !part.is_cpu() && part.numel() > kSmallTensor && !has_float64(part);
  }

  /// The parts, with what the first round has put in their place.
  template <class Visit>
  void for_each_part(Visit visit) {
    for (const RepeatedPart& part : counted_bytes_) visit(part.values, part.repeats);
    if (!counted_bytes_.empty()) return;
    bool is_copied = static_cast<bool>(small_copy_);
    source_.for_each_part([&](const at::Tensor& part, int64_t repeats) {
      if (std::exchange(is_copied, false)) return visit(small_copy_.get(), repeats);
      if (is_streamed_ ? part.is_cpu() : !needs_the_host(part)) return visit(part, repeats);
      if (!is_streamed_) reason_ = "complex values need float64, which the device lacks";
      for_each_chunk({part}, 1 << 20,
                     [&](const Tensors& chunk) { visit(copy_to_host(chunk[0]), repeats); });
    });
  }

  /// Returns whether `finish_counting` must follow a fetch.
  bool start_counting(const Edges& edges, Readback& readback) {
    for_each_part([&](const at::Tensor& part, int64_t repeats) {
      if (part.is_cpu()) {
        host_->count(part, repeats, edges);
      } else {
        device_->count(part, repeats, edges);
      }
    });
    counts_ = host_ ? host_->edge_counts(edges) : EdgeCounts();
    if (!device_) return false;
    is_counting_ = device_->request_counts(readback);
    if (!is_counting_) finish_counting();
    return is_counting_;
  }

  void finish_counting() {
    is_counting_ = false;
    add_counts(counts_, device_->edge_counts());
  }

  CpuReducer& host_for(const at::Tensor& part) {
    return host_ ? *host_ : host_.emplace(dtype_of(part).encoding());
  }

  void choose_device_reducer(const at::Tensor& part) {
    cuda_api::Runtime* runtime = cuda_runtime_for(part.device());
    if (runtime == nullptr) return use_aten(part, "this device has no fused kernel");
    if (!use_cuda_kernel_) return use_aten(part, "the option cuda_kernel is off");
    if (part.is_complex() || !source_.is_one_part())
      return use_aten(part, "the fused kernel takes only dense real tensors");
    device_ = make_cuda_reducer(*runtime, part, own_bins_ == kBins);
    name_ = "cuda";
  }

  void use_aten(const at::Tensor& part, const char* reason) {
    device_ = make_aten_reducer(part, scratch_);
    name_ = "aten";
    reason_ = reason;
  }

  const Source& source_;
  bool use_cuda_kernel_;
  size_t own_bins_;
  ChooseEdges choose_edges_;
  std::optional<EdgeQuery> query_;
  int64_t scratch_ = kUsualScratch;
  bool is_streamed_ = false;
  bool has_started_ = false;
  bool is_counting_ = false;
  /// That of the device's reducer.
  Progress progress_ = Progress::All;
  /// A small first part is reduced on the host. Its repeats are 0 once it has been scanned.
  Readback::Ticket small_copy_;
  int64_t small_repeats_ = 0;
  std::vector<RepeatedPart> counted_bytes_;
  std::optional<CpuReducer> host_;
  std::unique_ptr<Reducer> device_;
  Stats stats_;
  EdgeCounts counts_;
  const char* name_ = "cpu";
  std::string reason_;
};

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/reduce/reduction-inl.hpp"
#endif
