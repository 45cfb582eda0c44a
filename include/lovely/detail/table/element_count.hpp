// Counts the distinct elements of views that may overlap. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

inline int64_t saturating_sum(int64_t a, int64_t b) {
  return a > INT64_MAX - b ? INT64_MAX : a + b;
}

/// The places of a view's elements in its storage.
class Region {
 public:
  Region(int64_t offset, const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides)
      : first_(offset) {
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      numel_ *= sizes[dim];
      if (sizes[dim] > 1 && strides[dim] > 0) dims_.emplace_back(strides[dim], sizes[dim]);
    }
    std::sort(dims_.begin(), dims_.end());
    while (!dims_.empty() && dims_[0].first <= run_) {
      run_ += dims_[0].first * (dims_[0].second - 1);
      dims_.erase(dims_.begin());
    }
    end_ = first_ + run_;
    for (const auto& [stride, size] : dims_) end_ += stride * (size - 1);
  }

  int64_t first() const { return first_; }
  int64_t end() const { return end_; }
  /// Repeated elements count each time, as they do in the tensor's own count.
  int64_t numel() const { return numel_; }
  bool has_gaps() const { return !dims_.empty(); }

  /// Sets the bit of each of its places, counted from `origin`.
  void mark(std::vector<uint64_t>& bits, int64_t origin) const {
    mark(bits, first_ - origin, dims_.size());
  }

 private:
  void mark(std::vector<uint64_t>& bits, int64_t start, size_t dims) const {
    if (dims > 0) {
      const auto [stride, size] = dims_[dims - 1];
      for (int64_t i = 0; i < size; ++i) mark(bits, start + i * stride, dims - 1);
      return;
    }
    for (int64_t place = start, length = 0; place < start + run_; place += length) {
      length = std::min(64 - place % 64, start + run_ - place);
      bits[static_cast<size_t>(place / 64)] |= ~uint64_t{0} >> (64 - length) << (place % 64);
    }
  }

  int64_t first_;
  int64_t end_ = 0;
  int64_t numel_ = 1;
  /// The length of each stretch of adjacent places.
  int64_t run_ = 1;
  /// The strides and sizes by which the stretch repeats, the innermost first.
  std::vector<std::pair<int64_t, int64_t>> dims_;
};

/// The elements in regions of one storage whose extents chain together, up to `end`.
inline int64_t count_overlapping(const std::vector<Region>& regions, int64_t end) {
  // Past this, as in a huge meta tensor, the count is an upper bound.
  constexpr int64_t kMostMarked = int64_t{1} << 32;
  const int64_t span = end - regions[0].first();
  int64_t largest = 0;
  int64_t sum = 0;
  bool has_gaps = false;
  for (const Region& region : regions) {
    largest = std::max(largest, region.numel());
    sum = saturating_sum(sum, region.numel());
    has_gaps |= region.has_gaps();
  }
  int64_t distinct = std::min(span, sum);
  if (has_gaps && regions.size() > 1 && std::max(span, sum) <= kMostMarked) {
    std::vector<uint64_t> bits(static_cast<size_t>(span / 64 + 1));
    for (const Region& region : regions) region.mark(bits, regions[0].first());
    distinct = 0;
    for (const uint64_t word : bits) distinct += __builtin_popcountll(word);
  }
  return std::max(distinct, largest);
}

class ElementCount {
 public:
  /// Regions can overlap only if they have the same storage and the same size of element.
  void add(const void* storage, int element_size, const Region& region) {
    regions_[{storage, element_size}].push_back(region);
  }

  int64_t total() {
    int64_t total = 0;
    for (auto& entry : regions_) {
      std::vector<Region>& all = entry.second;
      std::sort(all.begin(), all.end(),
                [](const Region& a, const Region& b) { return a.first() < b.first(); });
      for (auto first = all.begin(), last = first; first != all.end(); first = last) {
        int64_t end = first->end();
        for (++last; last != all.end() && last->first() < end; ++last)
          end = std::max(end, last->end());
        total = saturating_sum(total, count_overlapping({first, last}, end));
      }
    }
    return total;
  }

 private:
  std::map<std::pair<const void*, int>, std::vector<Region>> regions_;
};

LOVELY_END_DETAIL
