// What the ranks tell each other, and how their reports add up to the whole.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/shards.hpp"

LOVELY_BEGIN_DETAIL

/// Text of a fixed size, cut if need be.
template <size_t kSize>
struct FixedText {
  std::array<char, kSize> bytes{};
  void set(const std::string& text) { text.copy(bytes.data(), kSize - 1); }
  std::string get() const { return bytes.data(); }
};

/// What a rank tells the others after its first pass. It travels as plain bytes.
struct ShardReport {
  State state;
  c10::ScalarType dtype;
  std::optional<c10::DeviceType> device_type;
  FixedText<208> reason;
  bool wants_histogram;
  int64_t numel;
  /// The number of sizes in `shape`. It is 0 for a nested shard, or if they do not fit.
  size_t dimensions;
  std::array<int64_t, 16> shape;
  Stats stats;
  size_t value_count;
  std::array<Value, kMostListed> values;
};

/// What a rank tells the others after its second pass.
struct ShardCounts {
  std::array<int64_t, kEdges> counts;
  FixedText<208> failure;
};

/// The shards are joined along the first dimension if the others agree, and flattened if not. Empty
/// shards have a say only if all are empty.
inline std::vector<int64_t> joined_shape(const std::vector<ShardReport>& reports, int64_t numel) {
  std::vector<int64_t> shape;
  for (const ShardReport& report : reports) {
    if (report.state == State::Undefined || (report.numel == 0 && numel > 0)) continue;
    if (report.dimensions == 0) return {numel};
    const c10::IntArrayRef own(report.shape.data(), report.dimensions);
    if (shape.empty()) {
      shape = own.vec();
    } else if (own.slice(1) == c10::IntArrayRef(shape).slice(1)) {
      shape[0] += own[0];
    } else {
      return {numel};
    }
  }
  return shape;
}

/// Why the shard of `rank` keeps the whole from being read, or "". `first` is the first rank that
/// has a defined shard.
inline std::string shard_problem(const std::vector<ShardReport>& reports, size_t rank,
                                 size_t first) {
  const ShardReport& report = reports[rank];
  if (report.state == State::Unreadable)
    return fmt::format("rank {}: {}", rank, report.reason.get());
  if (report.dtype != reports[first].dtype) {
    return fmt::format("rank {} has {}, but rank {} has {}", first,
                       dtype_of(reports[first].dtype).name, rank, dtype_of(report.dtype).name);
  }
  if (report.state == State::Meta) return fmt::format("rank {}: a meta tensor has no data", rank);
  return report.state == State::Opaque ? "the dtype is opaque" : "";
}

/// All the shards as one tensor.
struct JoinedShards {
  Facts facts;
  Stats stats;
  std::vector<Value> values;
  std::vector<int> nan_ranks;
  std::vector<int> inf_ranks;
};

inline JoinedShards join_shards(const std::vector<ShardReport>& reports) {
  JoinedShards whole;
  size_t first = 0;
  while (first < reports.size() && reports[first].state == State::Undefined) ++first;
  if (first == reports.size()) return whole;

  int64_t numel = 0;
  std::string problem;
  for (size_t rank = first; rank < reports.size(); ++rank) {
    const ShardReport& report = reports[rank];
    if (report.state == State::Undefined) continue;
    if (problem.empty()) problem = shard_problem(reports, rank, first);
    if (has_nan(report.stats)) whole.nan_ranks.push_back(static_cast<int>(rank));
    if (has_inf(report.stats)) whole.inf_ranks.push_back(static_cast<int>(rank));
    numel += report.numel;
    whole.stats = merge(whole.stats, report.stats);
    whole.values.insert(whole.values.end(), report.values.begin(),
                        report.values.begin() + report.value_count);
  }
  if (numel > kMostListed || static_cast<int64_t>(whole.values.size()) != numel)
    whole.values.clear();

  Facts& facts = whole.facts;
  facts.state = numel == 0 ? State::Empty : State::Readable;
  facts.dtype = &dtype_of(reports[first].dtype);
  facts.element_size = static_cast<int>(c10::elementSize(reports[first].dtype));
  if (reports[first].device_type) facts.device = c10::Device(*reports[first].device_type);
  facts.layout = c10::kStrided;
  facts.set_shape(joined_shape(reports, numel));
  if (!problem.empty()) facts.mark_unreadable(problem);
  return whole;
}

inline ShardSummary shard_summary(const JoinedShards& whole, int ranks, const Options& options) {
  ShardSummary summary{{}, ranks, whole.nan_ranks, whole.inf_ranks};
  put_facts(summary, whole.facts);
  summary.options = options;
  if (whole.facts.state != State::Readable) return summary;
  summary.stats = whole.stats;
  summary.values = whole.values;
  if (!summary.values.empty()) summary.value_shapes = {summary.shape};
  return summary;
}

LOVELY_END_DETAIL
