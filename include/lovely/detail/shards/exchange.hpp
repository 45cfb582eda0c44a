// The two collectives behind summarize_shards.
#pragma once

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/libtorch/cuda/capture.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/shards/ranks.hpp"
#include "lovely/detail/shards/reports.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/shards.hpp"

LOVELY_BEGIN_DETAIL

/// Use it inside `inspect`. A failure on one rank is sent to the others and never thrown, or they
/// would wait for that rank forever.
class ShardExchange {
 public:
  ShardExchange(Subject& local, const Ranks& ranks, const Options& options)
      : local_(local),
        ranks_(ranks),
        options_(options),
        device_(exchange_device(local.facts, ranks)) {}

  ShardSummary run() {
    // On a device, the exchange itself would ruin a capture.
    if (!attempt(local_.facts, [&] { require_no_capture(device_); })) {
      local_.source.reset();
      return {summary_of(std::move(local_), options_, 0), ranks_.count, {}, {}};
    }
    const std::vector<ShardReport> reports = gather(scan());
    JoinedShards whole = join_shards(reports);
    const auto wants_histogram = [](const ShardReport& report) { return report.wants_histogram; };
    if (whole.facts.state == State::Readable && deserves_histogram(whole.stats) &&
        std::any_of(reports.begin(), reports.end(), wants_histogram)) {
      add_histogram(whole);
    }
    return shard_summary(whole, ranks_.count, options_);
  }

 private:
  static c10::Device exchange_device(const Facts& local, const Ranks& ranks) {
    if (!ranks.needs_accelerator) return c10::kCPU;
    const c10::DeviceType type = accelerator_type().value_or(c10::kCUDA);
    return local.device && local.device->type() == type ? *local.device : c10::Device(type);
  }

  template <class Record>
  std::vector<Record> gather(const Record& own) const {
    static_assert(std::is_trivially_copyable_v<Record>);
    Tensors sent{at::empty({sizeof own}, c10::kByte)};
    std::memcpy(sent[0].data_ptr(), &own, sizeof own);
    sent[0] = sent[0].to(device_);
    const at::Tensor table = sent[0].new_empty({ranks_.count, sizeof own});
    std::vector<Tensors> rows{table.unbind()};
    ranks_.gather(rows, sent);
    std::vector<Record> all(static_cast<size_t>(ranks_.count));
    std::memcpy(static_cast<void*>(all.data()), table.cpu().data_ptr(), all.size() * sizeof own);
    return all;
  }

  ShardReport scan() {
    ShardReport report{};
    Facts& facts = local_.facts;
    if (local_.source) {
      attempt(facts, [&] {
        const Stats stats = reduction_.emplace(*local_.source, options_, 0).scan();
        const std::vector<Value> values = listed_values(local_, stats);
        report.stats = stats;
        report.value_count = values.size();
        std::copy(values.begin(), values.end(), report.values.begin());
      });
    }
    report.state = facts.state;
    report.dtype = local_.tensor.scalar_type();
    if (facts.device) report.device_type = facts.device->type();
    report.reason.set(facts.reason);
    report.wants_histogram = options_.show_histogram;
    report.numel = facts.numel.value_or(0);
    if (facts.kind != Kind::Nested && facts.shape.size() <= report.shape.size()) {
      report.dimensions = facts.shape.size();
      std::copy(facts.shape.begin(), facts.shape.end(), report.shape.begin());
    }
    return report;
  }

  void add_histogram(JoinedShards& whole) {
    ShardCounts own{};
    const Edges edges = edges_between(*whole.stats.min, *whole.stats.max);
    if (reduction_)
      attempt(local_.facts, [&] {
        const EdgeCounts counts = reduction_->count(edges);
        std::copy(counts.begin(), counts.end(), own.counts.begin());
      });
    own.failure.set(local_.facts.reason);
    const std::vector<ShardCounts> all = gather(own);
    EdgeCounts total;
    for (size_t rank = 0; rank < all.size(); ++rank) {
      if (const std::string failure = all[rank].failure.get(); !failure.empty()) {
        return whole.facts.mark_unreadable(fmt::format("rank {}: {}", rank, failure));
      }
      add_counts(total, {all[rank].counts.begin(), all[rank].counts.end()});
    }
    whole.stats.histogram = histogram_from(total, whole.stats);
  }

  Subject& local_;
  const Ranks& ranks_;
  const Options& options_;
  c10::Device device_;
  std::optional<Reduction> reduction_;
};

LOVELY_END_DETAIL
