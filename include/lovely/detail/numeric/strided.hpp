// Copies ranges of elements out of strided host memory. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// Copies every second element of four bytes, as in `t[::2]` or a complex tensor's parts.
/// Returns how many it copied: never the last, since the gap after it may not exist.
LOVELY_LEAF int64_t copy_every_second(const char* from, int64_t count, char* to) {
  using Four = uint32_t __attribute__((vector_size(16)));
  int64_t done = 0;
#pragma GCC unroll 4
  for (; done + 4 < count; done += 4, from += 32, to += 16) {
    const auto low = load<Four>(from);
    const auto high = load<Four>(from + 16);
#if defined(__clang__) || defined(__NVCC__)
    store(to, Four{low[0], low[2], high[0], high[2]});
#else
    store(to, __builtin_shuffle(low, high, Four{0, 2, 4, 6}));  // g++ would load each lane apart.
#endif
  }
  return done;
}

/// As copy_runs, where the rows are adjacent in memory and the elements of a row are not. Each tile
/// passes through the cache, so that both sides use whole lines of it.
template <size_t kSize>
LOVELY_KERNEL void copy_transposed(const char* from, int64_t rows, int64_t count, int64_t step,
                                   char* to) {
  constexpr auto kSide = static_cast<int64_t>(kSize < 8 ? 64 : 32);
  constexpr auto kStep = static_cast<int64_t>(kSize);
  char tile[kSide][kSide * kStep];
  for (int64_t left = 0; left < count; left += kSide) {
    const int64_t width = count - left < kSide ? count - left : kSide;
    for (int64_t top = 0; top < rows; top += kSide) {
      const int64_t height = rows - top < kSide ? rows - top : kSide;
      for (int64_t x = 0; x < width; ++x)
        __builtin_memcpy(tile[x], from + (left + x) * step + top * kStep,
                         static_cast<size_t>(height) * kSize);
      for (int64_t y = 0; y < height; ++y) {
        char* row = to + ((top + y) * count + left) * kStep;
#pragma GCC unroll 4
        for (int64_t x = 0; x < width; ++x)
          __builtin_memcpy(row + x * kStep, tile[x] + y * kStep, kSize);
      }
    }
  }
}

/// Copies `rows` runs of `count` elements. Steps are in bytes.
template <size_t kSize>
LOVELY_KERNEL void copy_runs(const char* from, int64_t rows, int64_t row_step, int64_t count,
                             int64_t step, char* to) {
  if (row_step == static_cast<int64_t>(kSize) && step >= 64 && rows >= 8)
    return copy_transposed<kSize>(from, rows, count, step, to);
  const auto row_bytes = static_cast<size_t>(count) * kSize;
  if (step == static_cast<int64_t>(kSize) && row_bytes >= 64) {
    for (int64_t row = 0; row < rows; ++row, to += row_bytes) {
      __builtin_memcpy(to, from + row * row_step, row_bytes);
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const char* run = from + row * row_step;
    int64_t i = kSize == 4 && step == 8 ? copy_every_second(run, count, to) : 0;
    to += i * int64_t{kSize};
#pragma GCC unroll 4
    for (; i < count; ++i, to += kSize) __builtin_memcpy(to, run + i * step, kSize);
  }
}

/// The elements of a strided array as one sequence.
class Strided {
 public:
  enum class Order {
    RowMajor,
    /// By address as far as possible, for callers to whom order means nothing.
    Memory,
  };

  struct Dim {
    int64_t size;
    /// In bytes.
    int64_t step;
  };

  /// Strides count elements, whose size is a power of two up to 16.
  Strided(const void* data, size_t element_size, const int64_t* sizes, const int64_t* strides,
          size_t rank, Order order)
      : data_(static_cast<const char*>(data)), element_size_(element_size) {
    if (std::find(sizes, sizes + rank, 0) != sizes + rank) count_ = 0;
    for (size_t i = rank; count_ > 0 && i-- > 0;) {
      if (sizes[i] == 1) continue;
      count_ *= sizes[i];
      dims_[rank_++] = {sizes[i], strides[i] * static_cast<int64_t>(element_size)};
      for (size_t j = rank_ - 1; order == Order::Memory && j > 0; --j) {
        if (dims_[j].step < dims_[j - 1].step) std::swap(dims_[j], dims_[j - 1]);
      }
    }
    join_adjacent_dims();
  }

  int64_t count() const { return count_; }
  size_t element_size() const { return element_size_; }
  /// The number of dimensions that are left once adjacent ones are joined. The innermost is first.
  size_t rank() const { return rank_; }
  Dim dim(size_t index) const { return dims_[index]; }

  /// Whether at least `count` elements in a row, or else all of them, are adjacent in memory.
  bool has_runs_of(int64_t count) const {
    return dims_[0].step == static_cast<int64_t>(element_size_) &&
           dims_[0].size >= std::min(count, count_);
  }

  /// Whether neighbours in memory are a whole row apart in the sequence.
  bool is_transposed() const {
    return rank_ > 1 && dims_[1].step == static_cast<int64_t>(element_size_);
  }

  /// How many elements lie between `index` and the end of its run.
  int64_t rest_of_run(int64_t index) const { return dims_[0].size - index % dims_[0].size; }

  const char* address(int64_t index) const {
    int64_t offset = 0;
    for (size_t i = 0; i < rank_ && index > 0; ++i) {
      offset += index % dims_[i].size * dims_[i].step;
      index /= dims_[i].size;
    }
    return data_ + offset;
  }

  /// Copies the elements [index, index + count) to adjacent bytes.
  void copy(int64_t index, int64_t count, char* to) const {
    const auto copy_rows = element_size_ == 1   ? copy_runs<1>
                           : element_size_ == 2 ? copy_runs<2>
                           : element_size_ == 4 ? copy_runs<4>
                           : element_size_ == 8 ? copy_runs<8>
                                                : copy_runs<16>;
    const Dim inner = dims_[0];
    const Dim outer = dims_[1];
    while (count > 0) {
      const int64_t length = std::min(count, rest_of_run(index));
      const int64_t rows = length < inner.size
                               ? 1
                               : std::min(count / length, outer.size - index / length % outer.size);
      copy_rows(address(index), rows, outer.step, length, inner.step, to);
      index += rows * length;
      count -= rows * length;
      to += static_cast<size_t>(rows * length) * element_size_;
    }
  }

 private:
  void join_adjacent_dims() {
    size_t kept = 0;
    for (size_t i = 0; i < rank_; ++i) {
      if (kept > 0 && dims_[i].step == dims_[kept - 1].step * dims_[kept - 1].size) {
        dims_[kept - 1].size *= dims_[i].size;
      } else {
        dims_[kept++] = dims_[i];
      }
    }
    rank_ = kept;
    for (; kept < 2; ++kept) dims_[kept] = {1, static_cast<int64_t>(element_size_)};
  }

  const char* data_;
  size_t element_size_;
  int64_t count_ = 1;
  size_t rank_ = 0;
  // No more than 63 sizes above 1 multiply to an int64. Only those in use are set.
  std::array<Dim, 64> dims_;
};

LOVELY_END_DETAIL
