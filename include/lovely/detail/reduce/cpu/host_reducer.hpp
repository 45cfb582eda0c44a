// What every reducer of host memory does. Includes no LibTorch header.
#pragma once

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Reduces arrays of one encoding in two passes: `scan` each, then `count` each. In both,
/// `repeats` says how often each element appears in the logical tensor. The second pass relies on
/// what the first found, so it must get the same arrays. `edge_counts` ends it, and it can then be
/// repeated with other edges.
class HostReducer {
 public:
  virtual ~HostReducer() = default;
  virtual void scan(const Strided& memory, int64_t repeats) = 0;
  virtual Stats stats() const = 0;
  virtual void count(const Strided& memory, int64_t repeats, const Edges& edges) = 0;
  virtual EdgeCounts edge_counts(const Edges& edges) = 0;
};

LOVELY_END_DETAIL
