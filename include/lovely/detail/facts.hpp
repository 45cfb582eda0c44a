// What follows from a Summary or a Stats. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// False if the tensor is undefined, or failed before it told its sizes.
inline bool has_shape(const Summary& summary) { return summary.numel || !summary.shape.empty(); }

inline int64_t value_count(const Stats& stats) {
  return stats.finite + stats.nan + stats.pos_inf + stats.neg_inf;
}

inline bool is_all_zeros(const Stats& stats) {
  return value_count(stats) >= 2 && stats.finite > 0 && stats.zeros == stats.finite;
}

/// 2 for NaN, Inf or unreadable; 1 for all zeros or a missing gradient; else 0.
inline int alarm_level(const Summary& it, bool expects_gradient) {
  if (it.state == Summary::State::Unreadable ||
      (it.stats && it.stats->finite != value_count(*it.stats)))
    return 2;
  const bool odd = (it.stats && is_all_zeros(*it.stats)) ||
                   (expects_gradient && it.grad_state == Summary::Grad::None);
  return std::max(odd ? 1 : 0, it.grad ? alarm_level(*it.grad, false) : 0);
}

/// The position of a row-major index.
inline std::vector<int64_t> unravel(int64_t index, const std::vector<int64_t>& shape) {
  std::vector<int64_t> position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; index /= shape[dim]) {
    position[dim] = index % shape[dim];
  }
  return position;
}

LOVELY_END_DETAIL
