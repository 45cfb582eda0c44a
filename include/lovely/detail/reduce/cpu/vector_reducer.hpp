// Reduces host memory with the vector kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/bin_finder.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/block_stats.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

class VectorReducer final : public HostReducer {
 public:
  VectorReducer(Encoding encoding, Isa isa, Parallel parallel)
      : parallel_(parallel),
        kernels_(kernels_for(isa, encoding.complex ? Scalar::F64 : encoding.scalar)),
        direct_(direct_kernels(isa, encoding)),
        kind_(number_kind(encoding.scalar)) {
    if (encoding.complex)
      kernels_.widen = encoding.scalar == Scalar::F32 ? kernels_.widen_complex64
                                                      : magnitudes_for(encoding.scalar);
  }

  void scan(const Strided& memory, int64_t repeats) override {
    const Tasks tasks(memory.count());
    std::vector<Stats> parts(tasks.count());
    tasks.run(parallel_, [&](size_t index, Range range) { parts[index] = of_task(memory, range); });
    add_tasks(parts, repeats);
  }

  /// This and `add_tasks` are the two halves of `scan`. Any thread may call this one. The `known`
  /// sums of the range mostly spare it the read.
  Stats of_task(const Strided& memory, Range range, const FloatSums* known = nullptr) const {
    BlockStats blocks(kernels_, kind_);
    if (known != nullptr) {
      if (const std::optional<Stats> stats =
              blocks.of_unshifted({Number(known->min), Number(known->max), range.end - range.begin,
                                   0, 0, known->zeros, known->sum, known->squares}))
        return *stats;
    }
    BlockReader reader(memory, range, kernels_.lane_size, kernels_.widen);
    std::optional<Stats> part;
    const auto add = [&](const Stats& more) { part = part ? merge(*part, more) : more; };
    for (Block block = reader.next(); block.count > 0; block = reader.next()) {
      if (const std::optional<Stats> stats = blocks.directly(direct_, block)) {
        add(*stats);
      } else {
        reader.for_each_as_lanes(block, [&](Block lanes) { add(blocks.of(lanes)); });
      }
    }
    return part.value_or(Stats());
  }

  void add_tasks(const std::vector<Stats>& parts, int64_t repeats) {
    for (const Stats& part : parts) stats_ = merge(stats_, repeated(part, repeats));
  }

  Stats stats() const override { return stats_; }

  void count(const Strided& memory, int64_t repeats, const Edges& edges) override {
    // Every edge of bools lies at True, so the first pass has the counts.
    if (kind_ == Number::Kind::Bool) {
      counts_.assign(edges.size(), stats_.finite - stats_.zeros);
    } else if (edges.size() == kEdges) {
      const Binning binning = binning_for(edges, memory.count());
      const auto count_lanes = [&](Block lanes, int64_t* counts) {
        kernels_.count_edges(lanes, binning, counts);
      };
      add_counts(counts_,
                 count_blocks(memory, kEdges, count_lanes, direct_binning(edges, memory.count())),
                 repeats);
    } else if (edges.size() <= kFewEdges && kernels_.count_few_edges != nullptr) {
      std::array<float, kFewEdges> limits{};
      std::transform(edges.begin(), edges.end(), limits.begin(), edge_as<float>);
      const auto count_lanes = [&](Block lanes, int64_t* counts) {
        kernels_.count_few_edges(lanes, limits.data(), edges.size(), counts);
      };
      add_counts(counts_, count_blocks(memory, edges.size(), count_lanes), repeats);
    } else {
      if (!bin_counter_) bin_counter_ = bin_counter(kernels_.lane, edges);
      add_counts(counts_, counts_above(count_blocks(memory, edges.size() + 1, bin_counter_)),
                 repeats);
    }
  }

  EdgeCounts edge_counts(const Edges& /*edges*/) override {
    bin_counter_ = nullptr;
    return std::exchange(counts_, {});
  }

 private:
  /// With fewer elements, a ruler or a direct binning does not repay its making.
  static constexpr int64_t kWorthARuler = 2048;

  /// The sums over all blocks of `size` counters, to which `count` adds. With `direct`,
  /// the direct kernel counts what it can take.
  template <class Count>
  std::vector<int64_t> count_blocks(const Strided& memory, size_t size, const Count& count,
                                    const std::optional<Binning>& direct = std::nullopt) const {
    std::vector<int64_t> total;
    std::mutex mutex;
    Tasks(memory.count()).run(parallel_, [&](size_t /*index*/, Range range) {
      BlockReader reader(memory, range, kernels_.lane_size, kernels_.widen);
      std::vector<int64_t> part(size);
      for (Block block = reader.next(); block.count > 0; block = reader.next()) {
        if (direct && direct_.can_take(block)) {
          direct_.count(block, *direct, part.data());
        } else {
          reader.for_each_as_lanes(block, [&](Block lanes) { count(lanes, part.data()); });
        }
      }
      const std::lock_guard<std::mutex> lock(mutex);
      add_counts(total, part);
    });
    return total;
  }

  /// Empty if the direct kernel cannot count these values.
  std::optional<Binning> direct_binning(const Edges& edges, int64_t count) const {
    if (direct_.count == nullptr || count < kWorthARuler || !stats_.min || !stats_.max ||
        stats_.nan + stats_.pos_inf + stats_.neg_inf > 0)
      return std::nullopt;
    return direct_.make_binning(edges, *stats_.min, *stats_.max);
  }

  Binning binning_for(const Edges& edges, int64_t count) const {
    Binning binning{edges, std::nullopt};
    if (kind_ == Number::Kind::Float && kernels_.lane_size == sizeof(float)) {
      for (Number& edge : binning.edges) edge = Number(edge_as<float>(edge));
    }
    if (kernels_.make_ruler != nullptr && count >= kWorthARuler && stats_.min && stats_.max &&
        stats_.pos_inf == 0) {
      binning.ruler = kernels_.make_ruler(binning.edges, *stats_.min, *stats_.max);
    }
    return binning;
  }

  Parallel parallel_;
  Kernels kernels_;
  DirectKernels direct_;
  Number::Kind kind_;
  Stats stats_;
  EdgeCounts counts_;
  BinCounter bin_counter_;
};

LOVELY_END_DETAIL
