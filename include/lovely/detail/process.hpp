// State of the whole process that stays usable after a fork and in the destructors of statics.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <memory>
#include <mutex>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// Gives `*slot`, which the first call fills with `make()`. It is never destroyed, since
/// destructors of statics may still use lovely. An ordinary static would leave its guard locked in
/// a child that was forked during that call. Threads that race may each call `make`.
template <class T, class Make>
T& made_once(std::atomic<T*>& slot, Make make) {
  T* current = slot.load(std::memory_order_acquire);
  if (current != nullptr) return *current;
  std::unique_ptr<T> made(new T(make()));
  return slot.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
}

/// The same for a T that needs no arguments.
template <class T>
T& made_once(std::atomic<T*>& slot) {
  return made_once(slot, [] { return T(); });
}

LOVELY_SHARED std::atomic<bool>& is_forked_child() {
  static std::atomic<bool> is_child{false};
  return is_child;
}

/// Guards all of lovely's state that threads share. `fork` waits for it, so that no child starts
/// with it locked. Hold it briefly, and call neither an operator nor the program's code meanwhile.
LOVELY_SHARED std::mutex& process_mutex() {
  static std::atomic<std::mutex*> slot{nullptr};
  static std::atomic<bool> has_handlers{false};
  std::mutex& mutex = made_once(slot);
  if (!has_handlers.load(std::memory_order_relaxed) && !has_handlers.exchange(true)) {
    pthread_atfork([] { process_mutex().lock(); }, [] { process_mutex().unlock(); },
                   [] {
                     is_forked_child() = true;
                     process_mutex().unlock();
                   });
  }
  return mutex;
}

class ProcessLock {
  std::lock_guard<std::mutex> lock_{process_mutex()};
};

/// Puts `errno` back at the end of a scope, since the program may be about to print it.
class ErrnoGuard {
 public:
  ErrnoGuard() = default;
  ErrnoGuard(const ErrnoGuard&) = delete;
  ErrnoGuard& operator=(const ErrnoGuard&) = delete;
  ~ErrnoGuard() { errno = saved_; }

 private:
  int saved_ = errno;
};

/// True once this thread's `thread_local` objects are destroyed, as they are before any static is.
/// It can tell only on a thread that has asked before.
LOVELY_SHARED bool is_thread_ending() {
  thread_local bool is_ending = false;
  struct Sentinel {
    ~Sentinel() { is_ending = true; }
  };
  if (is_ending) return true;
  thread_local Sentinel sentinel;
  return false;
}

/// Both are set up as the program loads, on its main thread and before it can fork.
inline const bool kIsProcessPrepared = (process_mutex(), !is_thread_ending());

}  // namespace lovely::detail
