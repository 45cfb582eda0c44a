// What the ATen reducer does with each chunk.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/number.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Finds the statistics of one chunk in up to three rounds. In each, operators reduce the chunk to
/// a row of numbers, and the host decides from those what is left to do.
class Chunk {
 public:
  virtual ~Chunk() = default;

  /// `x` is the widened chunk.
  virtual at::Tensor row(const at::Tensor& x) const = 0;
  virtual void take(const std::vector<Number>& row) = 0;

  Progress progress = Progress::Nothing;
  Stats stats;
};

LOVELY_END_DETAIL
