// What every reducer on a device does.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/storage/readback.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// What the temporaries of one chunk may take. The rest of the 32 MiB is for the small results.
inline constexpr int64_t kUsualScratch = int64_t{30} << 20;

/// How much of the statistics is known.
enum class Progress { Nothing, CountsAndRange, All };

/// Reduces the parts of a Source in rounds, and never waits: it asks a Readback for its results,
/// and finds them there once the caller has fetched. So many tensors can share each wait.
class Reducer {
 public:
  virtual ~Reducer() = default;

  /// Each round gets the same parts in the same order, and then a fetch.
  virtual void scan(const at::Tensor& part, int64_t repeats, Readback& readback) = 0;
  virtual Progress end_round() = 0;
  virtual Stats stats() const = 0;

  /// The histogram's pass, which needs the counts and the range. It can be repeated with other
  /// edges.
  virtual void count(const at::Tensor& part, int64_t repeats, const Edges& edges) = 0;
  /// Ends that pass. Returns false if `edge_counts` needs no fetch.
  virtual bool request_counts(Readback& readback) = 0;
  virtual EdgeCounts edge_counts() = 0;
};

LOVELY_END_DETAIL
