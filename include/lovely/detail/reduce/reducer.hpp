// What every reducer of tensors does.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Reduces the parts of a Source in two passes. Only `stats` and `edge_counts`, called once each
/// after their pass, may wait for a device. The second pass can be repeated with other edges.
class Reducer {
 public:
  virtual ~Reducer() = default;
  virtual void scan(const at::Tensor& part, int64_t repeats) = 0;
  virtual Stats stats() = 0;
  virtual void count(const at::Tensor& part, int64_t repeats, const Edges& edges) = 0;
  virtual EdgeCounts edge_counts(const Edges& edges) = 0;
};

LOVELY_END_DETAIL
