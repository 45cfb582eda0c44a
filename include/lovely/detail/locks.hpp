// The locks that are taken for each operator of a traced run. Unlike a ProcessLock, each guards
// only a share of the state, so threads seldom meet. `fork` waits for all of them.
//
// A thread holds at most one of each kind. It takes them in the order of this file, and a
// ProcessLock last.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "lovely/detail/config.hpp"
#include "lovely/detail/process.hpp"

namespace lovely::detail {

inline constexpr size_t kTracerLocks = 8;
inline constexpr size_t kStripes = 32;

/// Each has a cache line of its own.
struct alignas(64) PaddedMutex {
  std::mutex mutex;
};
using RunMutexes = std::array<PaddedMutex, 1 + kTracerLocks + kStripes>;

LOVELY_SHARED RunMutexes& run_mutexes() {
  static std::atomic<RunMutexes*> slot{nullptr};
  static std::atomic<bool> has_handlers{false};
  RunMutexes& all = made_once(slot);
  if (!has_handlers.load(std::memory_order_relaxed) && !has_handlers.exchange(true)) {
    const auto lock = [] {
      for (PaddedMutex& each : run_mutexes()) each.mutex.lock();
    };
    const auto unlock = [] {
      for (PaddedMutex& each : run_mutexes()) each.mutex.unlock();
    };
    pthread_atfork(lock, unlock, unlock);
  }
  return all;
}

/// Spreads addresses evenly over the numbers below kStripes.
inline size_t stripe_of(const void* address) {
  return (reinterpret_cast<uintptr_t>(address) * uint64_t{0x9e3779b97f4a7c15} >> 40U) % kStripes;
}

/// Guards the reader of debug information, which can take a second.
class SymbolLock {
  std::lock_guard<std::mutex> lock_{run_mutexes()[0].mutex};
};

/// Guards the state of one tracer.
class TracerLock {
 public:
  explicit TracerLock(const void* tracer)
      : lock_(run_mutexes()[1 + stripe_of(tracer) % kTracerLocks].mutex) {}

 private:
  std::lock_guard<std::mutex> lock_;
};

/// Guards one stripe of a table that is divided into kStripes.
class StripeLock {
 public:
  explicit StripeLock(size_t stripe) : lock_(run_mutexes()[1 + kTracerLocks + stripe].mutex) {}

 private:
  std::lock_guard<std::mutex> lock_;
};

}  // namespace lovely::detail
