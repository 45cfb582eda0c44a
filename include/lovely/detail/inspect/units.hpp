// The units of an activation: its channels, or its features.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Whether operators can compute with its values as they are.
inline bool is_plain_float(const Facts& facts) {
  return facts.state == State::Readable && facts.kind == Kind::Dense && facts.dtype != nullptr &&
         facts.dtype->family == Family::Real && is_floating(facts.dtype->scalar) &&
         facts.element_size > 1;
}

/// `wanted` serves many tensors, and some may lack that dimension.
inline int64_t unit_dim_of(const at::Tensor& t, std::optional<int64_t> wanted) {
  const bool fits = wanted && -t.dim() <= *wanted && *wanted < t.dim();
  return c10::maybe_wrap_dim(fits ? *wanted : t.dim() >= 4 ? 1 : -1, t.dim());
}

/// For each unit, whether any of its values is not zero. Call it inside `inspect`.
inline at::Tensor sounding_units(const at::Tensor& t, int64_t unit_dim) {
  std::vector<int64_t> others;
  for (int64_t other = 0; other < t.dim(); ++other) {
    if (other != unit_dim) others.push_back(other);
  }
  return t.amax(others).ne(0).logical_or(t.amin(others).ne(0)).contiguous();
}

LOVELY_END_DETAIL
