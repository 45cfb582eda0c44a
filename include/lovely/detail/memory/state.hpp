// What a MemoryTracer remembers, and what it does at the end of a step.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "lovely/detail/calls/listener.hpp"
#include "lovely/detail/memory/ledger.hpp"
#include "lovely/detail/memory/savers.hpp"
#include "lovely/detail/process.hpp"

namespace lovely::detail {

/// What ends a step. Each replaces those before it, once it has happened.
enum class StepEnd {
  FirstLayer,
  /// The first layer, but only after a backward pass, since a recurrent one runs many times.
  FirstLayerAfterBackward,
  Mark,
};

struct Statement;

struct MemoryState {
  static constexpr size_t kMostSamples = 128;

  /// Drops what is freed.
  void sweep() {
    savers.sweep();

    ledger.sweep();
  }

  /// Returns whether the step was sampled.
  bool end_step() {
    ++clock;
    if (++steps < next_sampled) return false;
    sweep();
    take_sample();
    if (sampled_steps.size() == kMostSamples) thin_out();
    // At a fixed pace, the samples of a sawtooth with nearly that period would climb for long.
    const auto count = static_cast<int64_t>(sampled_steps.size());
    next_sampled =
        (count + 1) * stride - static_cast<int64_t>(jitter() % static_cast<uint64_t>(stride));
    return true;
  }

  /// Forgets the steps so far, if they have ended in another way.
  void end_steps_by(StepEnd end) {
    if (step_end >= end) return;
    step_end = end;
    steps = 0;
    stride = next_sampled = 1;
    for_each_series([](Series& series) { series.clear(); });
    extenders.clear();
    ledger.sweep();
    for (const Ledger::Entry& entry : ledger.entries()) {
      entry.block->graph_age = 0;
      entry.block->step = clock;
    }
  }

  /// The tensor whose graph reaches furthest back; null if none goes beyond its step.
  const MemoryBlock* oldest_graph() const {
    const MemoryBlock* oldest = nullptr;
    if (extenders.empty()) return oldest;
    for (const Ledger::Entry& entry : ledger.entries()) {
      const MemoryBlock& block = *entry.block;
      if (block.graph_age > (oldest != nullptr ? oldest->graph_age : 0) && !block.tensor.expired())
        oldest = &block;
    }
    return oldest;
  }

  /// Null without one.
  std::shared_ptr<Model> model;
  std::vector<Skipped> not_walked;
  Options printing;
  const Listener* listener = nullptr;
  std::atomic<StepEnd> step_end{StepEnd::FirstLayer};
  std::atomic<bool> keeps_last_step{false};

  // The rest needs a TracerLock.
  std::shared_ptr<const Statement> last_step;
  Ledger ledger;
  Savers savers{ledger};
  /// The calls that have added to a graph of an earlier step.
  CountedCalls extenders;
  /// The backward nodes that were made and have not run.
  int64_t waiting_nodes = 0;
  /// The ends of steps: of any kind, and of the present kind.
  int64_t clock = 0;
  int64_t steps = 0;
  /// One in so many steps is sampled, which bounds the memory and the number of sweeps.
  int64_t stride = 1;
  int64_t next_sampled = 1;
  std::minstd_rand jitter;
  Series sampled_steps;
  Series graph_ages;
  Series resident_bytes;

 private:
  /// 0 where the system does not tell.
  static int64_t resident_now() {
    const ErrnoGuard keep_errno;
    std::ifstream sizes("/proc/self/statm");
    sizes.imbue(std::locale::classic());
    int64_t pages = 0;
    sizes >> pages >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  }

  template <class Visit>
  void for_each_series(Visit visit) {
    for (Series* series : {&sampled_steps, &graph_ages, &resident_bytes}) visit(*series);
    for (Account& account : ledger.accounts()) {
      visit(account.bytes);
      visit(account.tensors);
    }
  }

  void thin_out() {
    stride *= 2;
    std::array<size_t, kMostSamples / 2> kept{};
    for (size_t i = 0; i < kept.size(); ++i) kept[i] = 2 * i + jitter() % 2;
    for_each_series([&](Series& series) {
      size_t count = 0;
      for (; count < kept.size() && kept[count] < series.size(); ++count)
        series[count] = series[kept[count]];
      series.resize(count);
    });
  }

  void take_sample() {
    sampled_steps.push_back(steps);
    const MemoryBlock* oldest = oldest_graph();
    graph_ages.push_back(oldest != nullptr ? oldest->graph_age : 0);
    resident_bytes.push_back(resident_now());
    for (Account& account : ledger.accounts()) {
      if (account.live.tensors == 0) continue;
      account.bytes.resize(sampled_steps.size());
      account.tensors.resize(sampled_steps.size());
      account.bytes.back() = account.live.bytes();
      account.tensors.back() = account.live.tensors;
    }
  }
};

}  // namespace lovely::detail
