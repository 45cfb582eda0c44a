// Remembers the memory that the tracer has seen without a NaN. If one turns up there, no operator
// has written it.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/trace/provenance.hpp"

namespace lovely::detail {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

/// Its keys are the addresses of storages. Hold a ProcessLock.
class CleanMemory {
 public:
  struct Entry {
    WeakStorage storage;
    /// The tensor that has all of it. Views may outlive that.
    WeakTensor tensor;
    c10::ScalarType dtype;
    /// The operator that made it, and the number that was next then.
    std::string op;
    NodeNumber made;
    /// An operator has computed with it since, and so has shown any NaN that matters.
    bool is_taken = false;
    bool is_listed = false;
    bool is_forgotten = false;
  };

  void add(const void* key, Entry entry) {
    if (entries_.size() >= next_sweep_) sweep();
    const auto old = entries_.find(key);
    entry.is_listed = old != entries_.end() && old->second.is_listed;
    entries_.insert_or_assign(key, std::move(entry));
    set_taken(key, false);
  }

  /// The entry itself stays until its storage dies, so that no key is listed twice.
  void forget(const void* key) {
    const auto found = entries_.find(key);
    if (found != entries_.end()) found->second.is_forgotten = true;
  }

  std::optional<Entry> find(const void* key) const {
    const auto found = entries_.find(key);
    return found != entries_.end() && !found->second.is_forgotten ? std::optional(found->second)
                                                                  : std::nullopt;
  }

  void set_taken(const void* key, bool is_taken) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return;
    found->second.is_taken = is_taken;
    if (!is_taken && !std::exchange(found->second.is_listed, true)) listed_.push_back(key);
  }

  /// What this thread has made and no operator has taken. Only the latest few are given again by
  /// the next call, or a program that keeps a tensor of each step would take quadratic time.
  std::vector<Entry> untaken_of(uint64_t thread) {
    constexpr size_t kGivenAgain = 64;
    std::vector<Entry> untaken;
    std::vector<const void*> kept;
    for (auto key = listed_.rbegin(); key != listed_.rend(); ++key) {
      const auto found = entries_.find(*key);
      if (found == entries_.end()) continue;
      Entry& entry = found->second;
      const bool is_open = !entry.is_taken && !entry.is_forgotten && !entry.storage.expired();
      const bool is_own = entry.made.thread == thread;
      if (is_open && is_own) untaken.push_back(entry);
      entry.is_listed = is_open && (!is_own || untaken.size() <= kGivenAgain);
      if (entry.is_listed) kept.push_back(*key);
    }
    listed_.assign(kept.rbegin(), kept.rend());
    std::reverse(untaken.begin(), untaken.end());
    return untaken;
  }

 private:
  /// Drops the dead storages. It waits until their number has doubled, which keeps the time linear.
  void sweep() {
    for (auto each = entries_.begin(); each != entries_.end();)
      each = each->second.storage.expired() ? entries_.erase(each) : std::next(each);
    const auto is_gone = [&](const void* key) { return entries_.count(key) == 0; };
    listed_.erase(std::remove_if(listed_.begin(), listed_.end(), is_gone), listed_.end());
    next_sweep_ = 2 * entries_.size() + 64;
  }

  std::unordered_map<const void*, Entry> entries_;
  std::vector<const void*> listed_;
  size_t next_sweep_ = 0;
};

}  // namespace lovely::detail
