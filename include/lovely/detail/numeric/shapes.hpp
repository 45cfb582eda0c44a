// Arithmetic on sizes and indices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// The product of a tensor's sizes. It can overflow only on the way to a size of zero, so the
/// arithmetic is allowed to wrap.
template <class Sizes>
int64_t count_of(const Sizes& sizes) {
  uint64_t count = 1;
  for (const int64_t size : sizes) count *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(count);
}

/// An expanded tensor can stand for more than 2^64 bytes.
inline uint64_t saturating_bytes(int64_t count, int64_t element_size) {
  uint64_t bytes = 0;
  return __builtin_mul_overflow(count, element_size, &bytes) ? UINT64_MAX : bytes;
}

/// The coordinates of the element at a row-major index.
inline std::vector<int64_t> unravel(int64_t index, const std::vector<int64_t>& shape) {
  std::vector<int64_t> position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; index /= shape[dim]) {
    position[dim] = index % shape[dim];
  }
  return position;
}

LOVELY_END_DETAIL
