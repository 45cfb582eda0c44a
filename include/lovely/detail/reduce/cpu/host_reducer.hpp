// Reduces host memory. Includes no LibTorch header: threads come in through `Parallel`.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/reduce/cpu/block_stats.hpp"
#include "lovely/detail/reduce/cpu/bytes.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"

LOVELY_BEGIN_DETAIL

/// Reduces arrays of one encoding in two passes: `scan` each, then `count` each. In both,
/// `repeats` says how often each element appears in the logical tensor.
class HostReducer {
 public:
  virtual ~HostReducer() = default;
  virtual void scan(const Strided& memory, int64_t repeats) = 0;
  virtual Stats stats() const = 0;
  virtual void count(const Strided& memory, int64_t repeats, const Edges& edges) = 0;
  virtual EdgeCounts edge_counts(const Edges& edges) = 0;
};

class ByteReducer final : public HostReducer {
 public:
  ByteReducer(Scalar scalar, Parallel parallel) : scalar_(scalar), parallel_(parallel) {}

  void scan(const Strided& memory, int64_t repeats) override {
    const ByteCounts counts = count_bytes(memory, parallel_);
    for (size_t byte = 0; byte < counts.size(); ++byte) counts_[byte] += counts[byte] * repeats;
  }

  Stats stats() const override {
    Stats total;
    for_each_value([&](Number x, int64_t n) { total = merge(total, constant_stats(x, n)); });
    return total;
  }

  void count(const Strided& /*memory*/, int64_t /*repeats*/, const Edges& /*edges*/) override {}

  EdgeCounts edge_counts(const Edges& edges) override {
    EdgeCounts total{};
    for_each_value([&](Number x, int64_t n) { add_counts(total, edge_counts_of(x, edges), n); });
    return total;
  }

 private:
  template <class Visit>
  void for_each_value(Visit visit) const {
    for (size_t index = 0; index < counts_.size(); ++index) {
      // Room for the widest scalar, which the compiler cannot rule out.
      const std::array<char, 8> element{static_cast<char>(index)};
      if (counts_[index] > 0) visit(decode(scalar_, element.data()), counts_[index]);
    }
  }

  Scalar scalar_;
  Parallel parallel_;
  ByteCounts counts_{};
};

template <class Lane>
class LaneReducer final : public HostReducer {
 public:
  LaneReducer(Encoding encoding, Isa isa, Parallel parallel) : parallel_(parallel) {
    with_kernels(isa, [&](auto kernels) {
      kernels_ = kernels.template for_lane<Lane>();
      widen_ =
          encoding.complex ? magnitudes_for(encoding.scalar) : kernels.widen_for(encoding.scalar);
    });
    if (encoding.scalar == Scalar::U16 || encoding.scalar == Scalar::U32) {
      to_number_ = [](Lane x) { return Number(static_cast<uint64_t>(x)); };
    }
  }

  void scan(const Strided& memory, int64_t repeats) override {
    const Tasks tasks(memory.count());
    std::vector<Stats> parts(tasks.count());
    tasks.run(parallel_, [&](size_t index, Range range) {
      BlockReader reader(memory, range, sizeof(Lane), widen_);
      BlockStats<Lane> blocks(kernels_, to_number_);
      Stats part;
      for (Block block = reader.next(); block.count > 0; block = reader.next()) {
        part = merge(part, blocks.of(block));
      }
      parts[index] = part;
    });
    for (const Stats& part : parts) stats_ = merge(stats_, repeated(part, repeats));
  }

  Stats stats() const override { return stats_; }

  void count(const Strided& memory, int64_t repeats, const Edges& edges) override {
    std::array<Lane, kEdges> limits{};
    for (size_t i = 0; i < kEdges; ++i) limits[i] = edge_as<Lane>(edges[i]);
    const Tasks tasks(memory.count());
    std::vector<EdgeCounts> parts(tasks.count());
    tasks.run(parallel_, [&](size_t index, Range range) {
      BlockReader reader(memory, range, sizeof(Lane), widen_);
      EdgeCounts part{};
      for (Block block = reader.next(); block.count > 0; block = reader.next()) {
        kernels_.count_edges(block, limits.data(), part.data());
      }
      parts[index] = part;
    });
    for (const EdgeCounts& part : parts) add_counts(counts_, part, repeats);
  }

  EdgeCounts edge_counts(const Edges& /*edges*/) override { return std::exchange(counts_, {}); }

 private:
  Parallel parallel_;
  LaneKernels<Lane> kernels_{};
  Widen widen_ = nullptr;
  Number (*to_number_)(Lane) = [](Lane x) { return Number(x); };
  Stats stats_;
  EdgeCounts counts_{};
};

inline std::unique_ptr<HostReducer> make_host_reducer(Encoding encoding, Parallel parallel,
                                                      Isa isa = best_isa()) {
  switch (encoding.complex ? Scalar::F64 : encoding.scalar) {
    case Scalar::F16:
    case Scalar::BF16:
    case Scalar::F32:
      return std::make_unique<LaneReducer<float>>(encoding, isa, parallel);
    case Scalar::F64:
      return std::make_unique<LaneReducer<double>>(encoding, isa, parallel);
    case Scalar::I16:
    case Scalar::U16:
    case Scalar::I32:
      return std::make_unique<LaneReducer<int32_t>>(encoding, isa, parallel);
    case Scalar::U32:
    case Scalar::I64:
      return std::make_unique<LaneReducer<int64_t>>(encoding, isa, parallel);
    case Scalar::U64:
      return std::make_unique<LaneReducer<uint64_t>>(encoding, isa, parallel);
    default:
      return std::make_unique<ByteReducer>(encoding.scalar, parallel);
  }
}

LOVELY_END_DETAIL
