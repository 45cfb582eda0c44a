// The one place that picks a reducer.
#pragma once

#include <memory>

#include "lovely/detail/reduce/aten/reducer.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"
#include "lovely/detail/source/source.hpp"

LOVELY_BEGIN_DETAIL

/// The two passes over one source: `scan`, and then `count` if a histogram is wanted.
class Reduction {
 public:
  explicit Reduction(const Source& source) : source_(source) {}

  Stats scan() {
    for_each_part([](Reducer& it, const at::Tensor& part, int64_t n) { it.scan(part, n); });
    Stats total;
    for (Reducer* it : {host_.get(), device_.get()}) {
      if (it != nullptr) total = merge(total, it->stats());
    }
    return total;
  }

  EdgeCounts count(const Edges& edges) {
    for_each_part([&](Reducer& it, const at::Tensor& x, int64_t n) { it.count(x, n, edges); });
    EdgeCounts total{};
    for (Reducer* it : {host_.get(), device_.get()}) {
      if (it != nullptr) add_counts(total, it->edge_counts(edges));
    }
    return total;
  }

 private:
  /// Up to this many elements, one copy is a smaller job than launching the operators.
  static constexpr int64_t kSmall = 4096;

  template <class Visit>
  void for_each_part(Visit visit) {
    bool first = true;
    source_.for_each_part([&](const at::Tensor& stored, int64_t repeats) {
      const bool copy = first && !stored.is_cpu() && stored.numel() <= kSmall;
      first = false;
      if (copy && !small_copy_.defined()) small_copy_ = copy_to_host(stored);
      const at::Tensor& part = copy ? small_copy_ : stored;
      visit(reducer_for(part), part, repeats);
    });
  }

  /// A source can need both: the implicit zeros of a sparse tensor are on the host.
  Reducer& reducer_for(const at::Tensor& part) {
    const Encoding encoding = dtype_of(part).encoding();
    if (part.is_cpu()) {
      if (!host_) host_ = std::make_unique<CpuReducer>(encoding);
      return *host_;
    }
    if (!device_) device_ = std::make_unique<AtenReducer>(encoding);
    return *device_;
  }

  const Source& source_;
  at::Tensor small_copy_;
  std::unique_ptr<Reducer> host_;
  std::unique_ptr<Reducer> device_;
};

inline Stats reduce(const Source& source, bool with_histogram) {
  Reduction reduction(source);
  Stats stats = reduction.scan();
  if (with_histogram && deserves_histogram(stats)) {
    stats.histogram = histogram_from(reduction.count(edges_between(*stats.min, *stats.max)), stats);
  }
  return stats;
}

LOVELY_END_DETAIL
