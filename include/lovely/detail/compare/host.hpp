// Judges the pairs of two arrays in host memory, with vectors and threads.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"
#include "lovely/detail/reduce/cpu/doubles.hpp"
#include "lovely/detail/reduce/cpu/host.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/detail/storage/elements.hpp"

LOVELY_BEGIN_DETAIL

/// Reads blocks of one array, as they are stored or as lanes.
class PairReader {
 public:
  static constexpr int64_t kBlock = 1024;

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the buffers would cost time.
  PairReader(const HostArray& array, Isa isa)
      : array_(array),
        widen_(size_of(array.encoding) == 2 ? kernels_for(isa, array.encoding.scalar).widen
                                            : nullptr) {}

  const char* stored(int64_t index, int64_t count) {
    const Strided& memory = array_.memory;
    if (memory.has_runs_of(1) && memory.rest_of_run(index) >= count) return memory.address(index);
    memory.copy(index, count, gathered_.data());
    return gathered_.data();
  }

  /// Floats only if the dtype has at most a float's precision and range.
  Block lanes(int64_t index, int64_t count, bool as_floats) {
    const Scalar scalar = array_.encoding.scalar;
    Block block{stored(index, count), static_cast<size_t>(count), 0, size_of(scalar)};
    block.ahead = reinterpret_cast<uintptr_t>(block.data) + kBlock * size_of(scalar);
    if (scalar == (as_floats ? Scalar::F32 : Scalar::F64)) return block;
    if (as_floats) {
      widen_(block, reinterpret_cast<char*>(widened_.data()));
    } else {
      to_doubles(scalar, block.data, block.count, widened_.data());
    }
    block.data = reinterpret_cast<const char*>(widened_.data());
    return block;
  }

 private:
  const HostArray& array_;
  Widen widen_;
  alignas(64) std::array<char, kBlock * 16> gathered_;
  alignas(64) std::array<double, kBlock> widened_;
};

/// Judges one block after another.
class HostJudge {
 public:
  HostJudge(const HostArray& actual, const HostArray& expected, const Closeness& closeness, Isa isa,
            bool scans = false)
      : actual_(actual),
        expected_(expected),
        closeness_(closeness),
        isa_(isa),
        quiet_kernel_(scans ? quiet_pair_kernel<true>(isa) : quiet_pair_kernel<false>(isa)),
        readers_{{{actual, isa}, {expected, isa}}} {}

  /// The worst errors get the index of the block. It may leave out those that `earlier` exceeds.
  PairTally quickly(int64_t index, int64_t count, const PairTally& earlier) {
    if (either([](Encoding encoding) { return encoding.complex; })) return one_by_one(index, count);
    const bool as_floats = !either([](Encoding encoding) {
      return encoding.scalar < Scalar::F16 || encoding.scalar > Scalar::F32;
    });
    const Block actual = readers_[0].lanes(index, count, as_floats);
    const Block expected = readers_[1].lanes(index, count, as_floats);
    PairBlock block;
    if (as_floats && count == PairReader::kBlock && is_quiet(actual, expected, earlier, block))
      return tally_of(block, count);
    block = as_floats ? run<float, false>(actual, expected) : run<double, false>(actual, expected);
    if (!is_finite(block.error_squares))
      block = as_floats ? run<float, true>(actual, expected) : run<double, true>(actual, expected);
    const bool may_round = either([](Encoding encoding) {
      return encoding.scalar == Scalar::I64 || encoding.scalar == Scalar::U64;
    });
    return is_in_range(block, 800, may_round ? 0x1p53 : infinity()) ? tally_of(block, count)
                                                                    : one_by_one(index, count);
  }

  /// For a judge that `scans`, and has had `count` pairs. Empty unless the quiet kernel read all.
  std::optional<std::array<FloatSums, 2>> sums(int64_t count) const {
    return scanned_ == count ? std::optional(sums_) : std::nullopt;
  }

  PairTally one_by_one(int64_t index, int64_t count) {
    const char* actual = readers_[0].stored(index, count);
    const char* expected = readers_[1].stored(index, count);
    PairTally tally;
    for (int64_t i = 0; i < count;
         ++i, actual += size_of(actual_.encoding), expected += size_of(expected_.encoding)) {
      tally.append(tally_of(decode_value(actual_.encoding, actual),
                            decode_value(expected_.encoding, expected), closeness_));
    }
    return tally;
  }

 private:
  template <class Test>
  bool either(Test test) const {
    return test(actual_.encoding) || test(expected_.encoding);
  }

  /// See Note [Quiet pairs].
  bool is_quiet(Block actual, Block expected, const PairTally& earlier, PairBlock& block) {
    if (quiet_kernel_ == nullptr || patience_ == 0 || earlier.finite_mismatches > 0) return false;
    const bool quiet =
        quiet_kernel_(actual, expected, closeness_, earlier.worst[1].error, block, sums_.data());
    scanned_ += PairReader::kBlock;
    patience_ += quiet ? 1 : -1;
    return quiet;
  }

  template <class Lane, bool kSkipNonFinite>
  PairBlock run(Block actual, Block expected) const {
    return pair_kernel<Lane, kSkipNonFinite>(isa_)(actual, expected, closeness_);
  }

  const HostArray& actual_;
  const HostArray& expected_;
  Closeness closeness_;
  Isa isa_;
  JudgeQuietPairs quiet_kernel_;
  std::array<PairReader, 2> readers_;
  std::array<FloatSums, 2> sums_;
  int64_t scanned_ = 0;
  /// It runs out where few blocks are quiet, as when each has the same worst relative error.
  int patience_ = 8;
};

/// The arrays have as many elements, and no negative or conjugate bit. With `passes`, it scans both
/// in the same read.
inline PairTally judge_on_host(const HostArray& actual, const HostArray& expected,
                               const Closeness& closeness, Parallel parallel, Isa isa = best_isa(),
                               FirstPasses* passes = nullptr) {
  const Tasks tasks(actual.memory.count());
  std::vector<PairTally> parts(tasks.count());
  const auto judge_task = [&](size_t task, Range range) {
    HostJudge judge(actual, expected, closeness, isa, /*scans=*/passes != nullptr);
    for (int64_t index = range.begin; index < range.end; index += PairReader::kBlock) {
      parts[task].append(
          judge.quickly(index, std::min(PairReader::kBlock, range.end - index), parts[task]));
    }
    return judge.sums(range.end - range.begin);
  };
  if (passes != nullptr) {
    *passes = scan_together(actual, expected, parallel, isa, judge_task);
  } else {
    tasks.run(parallel, judge_task);
  }
  PairTally total;
  for (const PairTally& part : parts) total.append(part);

  // Only the blocks that won are searched for the places of their errors.
  for (size_t kind = 0; kind < 2; ++kind) {
    PairTally::Worst& worst = total.worst[kind];
    if (worst.error < 0) continue;
    const int64_t first = worst.index / PairReader::kBlock * PairReader::kBlock;
    worst = HostJudge(actual, expected, closeness, isa)
                .one_by_one(first, std::min(PairReader::kBlock, total.count - first))
                .worst[kind];
    worst.index += first;
  }
  return total;
}

LOVELY_END_DETAIL
