// The orders of axes in which a port may hold a tensor of the reference.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/sample.hpp"

LOVELY_BEGIN_DETAIL

using Sizes = std::vector<int64_t>;

/// A permutation of the axes that are longer than 1.
using Axes = std::vector<int64_t>;

/// The tensor's own order comes first. Up to four axes get every order, and more only the usual
/// ones: batch second, the last two swapped, and channels last.
inline std::vector<Axes> orders_of_axes(size_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  std::vector<Axes> orders{axes};
  if (count <= 4) {
    while (std::next_permutation(axes.begin(), axes.end())) orders.push_back(axes);
    return orders;
  }
  orders.resize(4, axes);
  std::swap(orders[1][0], orders[1][1]);
  std::swap(orders[2][count - 2], orders[2][count - 1]);
  std::rotate(orders[3].begin() + 1, orders[3].begin() + 2, orders[3].end());
  return orders;
}

inline Sizes permuted_sizes(const Sizes& sizes, const Axes& axes) {
  Sizes result;
  for (const int64_t axis : axes) result.push_back(sizes[static_cast<size_t>(axis)]);
  return result;
}

/// Turns row-major places in the permuted tensor into those of the same values in the original.
inline Places places_before_permuting(Places places, const Sizes& sizes, const Axes& axes) {
  Sizes strides(sizes.size(), 1);
  for (size_t i = sizes.size(); i-- > 1;) strides[i - 1] = strides[i] * sizes[i];
  for (int64_t& place : places) {
    int64_t rest = place;
    place = 0;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      place += rest % sizes[static_cast<size_t>(*axis)] * strides[static_cast<size_t>(*axis)];
      rest /= sizes[static_cast<size_t>(*axis)];
    }
  }
  return places;
}

/// Whether one shape is the other with neighbouring axes joined.
inline bool is_regrouping(Sizes a, Sizes b) {
  for (Sizes* sizes : {&a, &b}) {
    sizes->erase(std::remove(sizes->begin(), sizes->end(), 1), sizes->end());
    std::partial_sum(sizes->begin(), sizes->end(), sizes->begin(), std::multiplies<>());
  }
  return std::includes(a.begin(), a.end(), b.begin(), b.end()) ||
         std::includes(b.begin(), b.end(), a.begin(), a.end());
}

LOVELY_END_DETAIL
