// The exchange behind summarize_shards. Included by shards.hpp, after its types.
#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/devices.hpp"
#include "lovely/detail/subject.hpp"

LOVELY_BEGIN_DETAIL

/// Text of a fixed size, cut if need be.
template <size_t kSize>
struct FixedText {
  std::array<char, kSize> bytes{};
  void set(const std::string& text) { text.copy(bytes.data(), kSize - 1); }
  std::string get() const { return bytes.data(); }
};

/// What a rank tells the others first.
struct ShardReport {
  Summary::State state;
  FixedText<32> dtype;
  FixedText<32> device_type;
  FixedText<208> reason;
  int element_size;
  bool is_complex;
  bool wants_histogram;
  int64_t numel;
  /// Of a dense shard whose sizes fit; else 0.
  size_t rank;
  std::array<int64_t, 16> shape;
  Stats stats;
  size_t value_count;
  std::array<Value, kMostListed> values;
};

/// What it tells them second.
struct ShardCounts {
  EdgeCounts counts;
  FixedText<208> failure;
};

/// Nothing that can fail on one rank alone may leave `run` between the collectives.
class ShardExchange {
 public:
  ShardExchange(const at::Tensor& local, const Ranks& ranks, const Options& options)
      : ranks_(ranks), options_(options), device_(exchange_device(local, ranks)) {
    const QuietScope quiet;
    subject_ = open_subject(local);
  }

  ShardSummary run() {
    // On a device, the exchange itself would ruin a capture.
    ShardSummary alone{subject_.facts, ranks_.count, {}, {}};
    if (!attempt(alone, [&] { require_no_capture(device_); })) return alone;

    const std::vector<ShardReport> reports = gather(scan());
    const DefaultFloatEnvironment environment;
    ShardSummary whole = combine(reports);
    const auto wants = [](const ShardReport& it) { return it.wants_histogram; };
    if (whole.stats && deserves_histogram(*whole.stats) &&
        std::any_of(reports.begin(), reports.end(), wants)) {
      add_histogram(whole);
    }
    return whole;
  }

 private:
  static c10::Device exchange_device(const at::Tensor& local, const Ranks& ranks) {
    if (!ranks.needs_accelerator) return c10::kCPU;
    const c10::DeviceType type = accelerator_type().value_or(c10::kCUDA);
    return local.defined() && local.device().type() == type ? local.device() : c10::Device(type);
  }

  template <class Record>
  std::vector<Record> gather(const Record& own) const {
    static_assert(std::is_trivially_copyable_v<Record>);
    const RawOperatorScope raw;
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

  template <class Step>
  void read_shard(Step step) {
    const QuietScope quiet;
    const RawOperatorScope raw;
    if (subject_.source) attempt(subject_.facts, step);
  }

  ShardReport scan() {
    Summary& facts = subject_.facts;
    read_shard([&] {
      facts.stats = reduction_.emplace(*subject_.source, options_, false).scan();
      list_values(facts, *subject_.source);
    });
    ShardReport report{};
    report.state = facts.state;
    report.dtype.set(facts.dtype);
    report.device_type.set(facts.device.substr(0, facts.device.find(':')));
    report.reason.set(facts.reason);
    report.element_size = facts.element_size;
    report.is_complex = facts.is_complex;
    report.wants_histogram = options_.show_histogram;
    report.numel = facts.numel.value_or(0);
    report.rank = facts.layout != "nested" && facts.shape.size() <= report.shape.size()
                      ? facts.shape.size()
                      : 0;
    std::copy_n(facts.shape.begin(), report.rank, report.shape.begin());
    report.stats = facts.stats.value_or(Stats{});
    report.value_count = facts.values.size();
    std::copy(facts.values.begin(), facts.values.end(), report.values.begin());
    return report;
  }

  /// Joined along the first dimension if the others agree, and flat if not. Empty shards have a say
  /// only if all are empty.
  static std::vector<int64_t> joined_shape(const std::vector<ShardReport>& reports, int64_t numel) {
    std::vector<int64_t> shape;
    for (const ShardReport& it : reports) {
      if (it.state == Summary::State::Undefined || (it.numel == 0 && numel > 0)) continue;
      if (it.rank == 0) return {numel};
      const c10::IntArrayRef own(it.shape.data(), it.rank);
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

  /// Why the whole cannot be read, or "".
  static std::string obstacle(const ShardReport& it, const ShardReport& first, int rank,
                              int first_rank) {
    if (it.state == Summary::State::Unreadable)
      return fmt::format("rank {}: {}", rank, it.reason.get());
    if (it.dtype.get() != first.dtype.get()) {
      return fmt::format("rank {} has {}, but rank {} has {}", first_rank, first.dtype.get(), rank,
                         it.dtype.get());
    }
    if (it.state == Summary::State::Meta)
      return fmt::format("rank {}: a meta tensor has no data", rank);
    return it.state == Summary::State::Opaque ? "the dtype is opaque" : "";
  }

  ShardSummary combine(const std::vector<ShardReport>& reports) const {
    ShardSummary whole;
    whole.options = options_;
    whole.ranks = ranks_.count;
    const auto is_defined = [](const ShardReport& it) {
      return it.state != Summary::State::Undefined;
    };
    const auto first = std::find_if(reports.begin(), reports.end(), is_defined);
    if (first == reports.end()) return whole;
    whole.dtype = first->dtype.get();
    whole.device = first->device_type.get();
    whole.element_size = first->element_size;
    whole.is_complex = first->is_complex;
    whole.layout = "strided";

    Stats stats;
    int64_t numel = 0;
    std::string problem;
    for (int rank = 0; rank < ranks_.count; ++rank) {
      const ShardReport& it = reports[static_cast<size_t>(rank)];
      if (!is_defined(it)) continue;
      if (problem.empty())
        problem = obstacle(it, *first, rank, static_cast<int>(first - reports.begin()));
      if (it.stats.nan > 0) whole.nan_ranks.push_back(rank);
      if (it.stats.pos_inf + it.stats.neg_inf > 0) whole.inf_ranks.push_back(rank);
      numel += it.numel;
      stats = merge(stats, it.stats);
      whole.values.insert(whole.values.end(), it.values.begin(),
                          it.values.begin() + it.value_count);
    }
    set_shape(whole, joined_shape(reports, numel));
    whole.state = numel == 0 ? Summary::State::Empty : Summary::State::Readable;
    whole.stats = stats;
    if (numel > kMostListed || static_cast<int64_t>(whole.values.size()) != numel)
      whole.values.clear();
    if (!whole.values.empty()) whole.value_shapes = {whole.shape};
    if (!problem.empty()) mark_unreadable(whole, problem);
    return whole;
  }

  void add_histogram(ShardSummary& whole) {
    ShardCounts own{};
    read_shard([&] {
      own.counts = reduction_->count(edges_between(*whole.stats->min, *whole.stats->max));
    });
    own.failure.set(subject_.facts.reason);
    EdgeCounts total{};
    int rank = 0;
    for (const ShardCounts& it : gather(own)) {
      if (!it.failure.get().empty())
        return mark_unreadable(whole, fmt::format("rank {}: {}", rank, it.failure.get()));
      add_counts(total, it.counts);
      ++rank;
    }
    whole.stats->histogram = histogram_from(total, *whole.stats);
  }

  const Ranks& ranks_;
  const Options& options_;
  c10::Device device_;
  Subject subject_;
  std::optional<Reduction> reduction_;
};

LOVELY_END_DETAIL
