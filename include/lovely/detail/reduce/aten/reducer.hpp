// The reducer for any device: ATen operators on chunks, and a few numbers for the host from each.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/reduce/aten/chunk.hpp"
#include "lovely/detail/reduce/aten/edge_counter.hpp"
#include "lovely/detail/reduce/aten/floats.hpp"
#include "lovely/detail/reduce/aten/integers.hpp"
#include "lovely/detail/reduce/aten/widening.hpp"
#include "lovely/detail/reduce/reducer.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

class AtenReducer final : public Reducer {
 public:
  /// All parts have the dtype and device of `sample`.
  AtenReducer(const at::Tensor& sample, int64_t scratch)
      : widening_(sample, scratch), has_float64_(is_integer() && has_float64(sample)) {}

  void scan(const at::Tensor& part, int64_t repeats, Readback& readback) override {
    const int64_t spare =
        is_integer() ? IntegerChunk::kSpareBytes : FloatChunk::spare_bytes(widening_.size());
    widening_.for_each_stored_chunk(part, spare, [&](const at::Tensor& stored) {
      if (next_ == entries_.size()) entries_.push_back({new_chunk(stored.numel()), repeats, {}});
      Entry& entry = entries_[next_++];
      if (entry.chunk->progress == Progress::All) return;
      const at::Tensor row = entry.chunk->row(widening_(stored));
      entry.row = readback.request(row);
    });
  }

  Progress end_round() override {
    next_ = 0;
    Progress least = Progress::All;
    for (Entry& entry : entries_) {
      if (entry.row) entry.chunk->take(read_numbers(std::exchange(entry.row, {}).get()));
      least = std::min(least, entry.chunk->progress);
    }
    return least;
  }

  Stats stats() const override {
    Stats total;
    for (const Entry& entry : entries_)
      total = merge(total, repeated(entry.chunk->stats, entry.repeats));
    return total;
  }

  void count(const at::Tensor& part, int64_t repeats, const Edges& edges) override {
    if (!counter_) counter_.emplace(part, widening_, edges, stats().nan);
    counter_->add(part, repeats);
  }

  bool request_counts(Readback& readback) override {
    counter_->request(readback);
    return true;
  }

  EdgeCounts edge_counts() override { return std::exchange(counter_, std::nullopt)->counts(); }

 private:
  struct Entry {
    std::unique_ptr<Chunk> chunk;
    int64_t repeats;
    Readback::Ticket row;
  };

  bool is_integer() const { return widening_.dtype() == c10::kLong; }

  std::unique_ptr<Chunk> new_chunk(int64_t count) const {
    if (is_integer()) return std::make_unique<IntegerChunk>(count, widening_, has_float64_);
    return std::make_unique<FloatChunk>(count, widening_.dtype() == c10::kDouble);
  }

  Widening widening_;
  bool has_float64_;
  std::vector<Entry> entries_;
  size_t next_ = 0;
  std::optional<AtenEdgeCounter> counter_;
};

LOVELY_END_DETAIL
