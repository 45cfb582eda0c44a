// Cuts strided memory into tasks for threads, and tasks into blocks for kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

/// Runs task(0) to task(count - 1), in any order and on any threads.
using Parallel = void (*)(size_t count, const std::function<void(size_t)>& task);

struct Range {
  int64_t begin;
  int64_t end;
};

/// Bounds depend on the element count alone, so the result is the same for any thread count.
class Tasks {
 public:
  explicit Tasks(int64_t elements)
      : elements_(elements), length_((elements / (kMostTasks * kGrain) + 1) * kGrain) {}

  size_t count() const { return static_cast<size_t>((elements_ + length_ - 1) / length_); }

  template <class Task>
  void run(Parallel parallel, Task task) const {
    const auto run_one = [&](size_t index) {
      const DefaultFloatEnvironment environment;
      const int64_t begin = static_cast<int64_t>(index) * length_;
      task(index, Range{begin, std::min(begin + length_, elements_)});
    };
    if (count() == 1) {
      run_one(0);
    } else {
      parallel(count(), run_one);
    }
  }

 private:
  static constexpr int64_t kGrain = 1 << 16;
  static constexpr int64_t kMostTasks = 1024;
  int64_t elements_;
  int64_t length_;
};

template <Scalar kScalar>
void widen_magnitudes(Block block, char* lanes) {
  constexpr size_t kPart = size_of(kScalar);
  for (size_t i = 0; i < block.count; ++i) {
    const char* element = block.data + 2 * kPart * i;
    const Number real = decode(kScalar, element);
    const Number imag = decode(kScalar, element + kPart);
    store(lanes + i * sizeof(double), complex_magnitude(real.as<double>(), imag.as<double>()));
  }
}

/// Converts complex elements to their magnitudes, in double. Complex64 has a vector kernel instead.
inline Widen magnitudes_for(Scalar part) {
  return part == Scalar::F16    ? widen_magnitudes<Scalar::F16>
         : part == Scalar::BF16 ? widen_magnitudes<Scalar::BF16>
                                : widen_magnitudes<Scalar::F64>;
}

/// Hands out a range of elements as blocks: in place where possible, else through buffers that stay
/// in the first-level cache.
class BlockReader {
 public:
  /// `widen` is null where the elements are lanes already.
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the buffers would cost time.
  BlockReader(const Strided& memory, Range range, size_t lane_size, Widen widen)
      : memory_(memory),
        range_(range),
        widen_(widen),
        widest_(std::max(lane_size, memory.element_size())),
        in_place_(memory.has_runs_of(2048)),
        length_(static_cast<int64_t>(in_place_ ? kInPlaceBytes / memory.element_size()
                                               : kGatherBytes / widest_)) {}

  /// The next block of stored elements, valid until the next call; an empty one at the end.
  Block next() {
    int64_t count = std::min(length_, range_.end - range_.begin);
    if (count == 0) return {nullptr, 0};
    const char* data = gathered_.data();
    if (in_place_) {
      count = std::min(count, memory_.rest_of_run(range_.begin));
      data = memory_.address(range_.begin);
    } else {
      memory_.copy(range_.begin, count, gathered_.data());
    }
    range_.begin += count;
    // While a kernel works on a buffer, the memory bus fetches what will fill it next.
    return {data, static_cast<size_t>(count),
            in_place_ ? reinterpret_cast<uintptr_t>(data) + kAheadBytes
                      : reinterpret_cast<uintptr_t>(memory_.address(range_.begin)),
            static_cast<size_t>(memory_.dim(0).step)};
  }

  /// Calls `use(lanes)` for each piece of a block that `next` gave.
  template <class Use>
  void for_each_as_lanes(Block stored, Use use) {
    if (widen_ == nullptr) return use(stored);
    while (stored.count > 0) {
      const size_t count = std::min(stored.count, kWidenBytes / widest_);
      widen_({stored.data, count, stored.ahead, stored.ahead_step}, widened_.data());
      stored.data += count * memory_.element_size();
      stored.count -= count;
      use(Block{widened_.data(), count,
                in_place_ ? reinterpret_cast<uintptr_t>(stored.data) : stored.ahead,
                stored.ahead_step});
      stored.ahead += count * stored.ahead_step;
    }
  }

 private:
  // Small enough to scan again from the cache, and to bound the rounding error of a block's sums.
  static constexpr size_t kInPlaceBytes = size_t{64} << 10U;
  static constexpr size_t kWidenBytes = size_t{16} << 10U;
  // Gathered blocks are smaller, because the gaps between the elements pass through the cache too.
  static constexpr size_t kGatherBytes = size_t{8} << 10U;

  // We prefetch one page ahead, because the hardware's own prefetcher stops at the end of each.
  static constexpr size_t kAheadBytes = 4096;

  const Strided& memory_;
  Range range_;
  Widen widen_;
  size_t widest_;
  bool in_place_;
  int64_t length_;
  alignas(64) std::array<char, kGatherBytes> gathered_;
  alignas(64) std::array<char, kWidenBytes> widened_;
};

LOVELY_END_DETAIL
