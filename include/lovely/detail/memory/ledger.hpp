// The storages that are alive, each on the account of its site.
//
// Note [Sweeps]
// Nothing tells when a storage is freed, but a weak pointer tells whether it has been. So the sums
// are too high until a sweep has looked. That matters only when a sum is above the peak, and then
// a search runs until it no longer is: from the newest storage back, which finds temporaries, and
// on from where the last search stopped, which finds the front of a queue. Where very many are
// alive, a sweep for each new peak would take quadratic time, so it waits until the sum is 1/64
// above it.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/memory/growth.hpp"
#include "lovely/types/memory.hpp"

namespace lovely::detail {

/// In the order of MemoryReport::Uses.
enum class Use : uint8_t { Parameter, Gradient, OptimizerState, Saved, Rest };
using MemoryOrigin = MemoryReport::Row::Origin;
using SmallShape = c10::SmallVector<int64_t, 4>;

struct Holdings {
  std::array<int64_t, 5> by_use{};
  int64_t tensors = 0;

  int64_t bytes() const { return std::accumulate(by_use.begin(), by_use.end(), int64_t{0}); }
};

struct DeviceTotals {
  c10::Device device;
  int64_t live = 0;
  int64_t peak = 0;
  /// How often the peak has moved.
  uint64_t peaks = 0;
};

/// One site on one device.
struct Account {
  /// Null for the model's tensors from before the tracer, which have only a module.
  CallRef call;
  int32_t module;
  MemoryOrigin origin;
  DeviceTotals* totals;
  Holdings live = {};
  /// What it had before its first change after the device's peak of that number.
  Holdings before = {};
  uint64_t peak = 0;
  /// Its largest storage so far.
  int64_t largest = 0;
  SmallShape shape = {};
  Series bytes = {};
  Series tensors = {};

  bool is_counted() const {
    return origin == MemoryOrigin::Made || origin == MemoryOrigin::Earlier;
  }
  const Holdings& at_peak() const { return peak == totals->peaks ? before : live; }
};

/// A view of a small part of a storage.
struct SmallView {
  WeakTensor tensor;
  CallRef call;
  int64_t bytes;
};

/// One storage.
struct MemoryBlock {
  Account* account = nullptr;
  int64_t bytes = 0;
  /// What it is for, unless it is saved.
  Use own_use = Use::Rest;
  /// The nodes that have saved it.
  int32_t savers = 0;
  SmallShape shape = {};
  /// The latest tensor that was computed into it, with the number and the step of that call.
  WeakTensor tensor = weak_tensor(at::Tensor());
  uint64_t call = 0;
  int64_t step = 0;
  /// How many ends of steps its graph reaches back over.
  int64_t graph_age = 0;
  std::vector<SmallView> views = {};

  Use use() const { return own_use == Use::Rest && savers > 0 ? Use::Saved : own_use; }
};

/// It keeps no storage alive. Hold a TracerLock.
class Ledger {
 public:
  struct Entry {
    WeakStorage storage;
    /// It stays readable, since the weak pointer keeps all but the data.
    const c10::StorageImpl* address;
    /// Null once the storage is known to be freed.
    MemoryBlock* block;
    /// Its size at the last sweep.
    size_t bytes;
  };

  /// Oldest first. Call `sweep` before.
  const std::vector<Entry>& entries() const { return entries_; }
  std::deque<Account>& accounts() { return accounts_; }
  const std::deque<DeviceTotals>& devices() const { return devices_; }

  /// Null if it is not known.
  MemoryBlock* find(const void* storage) {
    const auto found = blocks_.find(storage);
    return found == blocks_.end() ? nullptr : found->second;
  }

  /// `key` tells the sites apart.
  Account& account(size_t key, const CallRef& call, int32_t module, MemoryOrigin origin,
                   c10::Device device) {
    Account*& known = by_key_[c10::get_hash(key, module, static_cast<int>(origin), device)];
    if (known != nullptr) return *known;
    auto totals = std::find_if(devices_.begin(), devices_.end(),
                               [&](const DeviceTotals& each) { return each.device == device; });
    if (totals == devices_.end()) totals = devices_.insert(totals, {device});
    return *(known = &accounts_.emplace_back(Account{call, module, origin, &*totals}));
  }

  /// `t` holds memory, and its storage is not known yet.
  MemoryBlock& add(const at::Tensor& t, Account& account, Use use) {
    c10::StorageImpl* storage = storage_of(t);
    if (spare_.empty()) spare_.push_back(&pool_.emplace_back());
    MemoryBlock& block = *(blocks_[storage] = spare_.back());
    spare_.pop_back();
    block = {&account, static_cast<int64_t>(storage->nbytes()), use};
    entries_.push_back({WeakStorage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage)),
                        storage, &block, storage->nbytes()});
    book(block, 1);
    return block;
  }

  /// Calls `edit()`, which may change the block's account, bytes or use.
  template <class Edit>
  void change(MemoryBlock& block, Edit edit) {
    book(block, -1);
    edit();
    book(block, 1);
  }

  /// Call it after storages were added. See Note [Sweeps].
  void settle() {
    constexpr size_t kExactUpTo = 1024;
    constexpr size_t kBriefSearch = 16;
    if (entries_.size() >= 2 * blocks_.size() + 256 || blocks_.size() >= next_sweep_)
      return sweep();
    const size_t count = entries_.size();
    for (size_t done = 0, more = 2; is_above_peak(); done += more, more = done) {
      if (done >= count) return sweep();
      if (done == kBriefSearch && blocks_.size() > kExactUpTo && !is_above_peak(64)) return;
      more = std::min(more, count - done);
      for (size_t i = count - done - more; i < count - done; ++i) drop_if_freed(entries_[i]);
      for (size_t i = 0; i < more && (i % 16 != 0 || is_above_peak()); ++i) {
        hand_ = hand_ < count ? hand_ : 0;
        if (drop_if_freed(entries_[hand_++]) && !is_above_peak()) return;
      }
    }
  }

  /// Makes the sums exact. A program can also resize a storage with no operator.
  void sweep() {
    const auto is_dropped = [&](Entry& entry) {
      if (entry.block == nullptr || drop_if_freed(entry)) return true;
      const size_t before = std::exchange(entry.bytes, entry.address->nbytes());
      if (before != entry.bytes)
        change(*entry.block, [&] { entry.block->bytes = static_cast<int64_t>(entry.bytes); });
      return false;
    };
    size_t kept = 0;
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (i == hand_) hand_ = kept;
      if (!is_dropped(entries_[i]) && kept++ != i) entries_[kept - 1] = std::move(entries_[i]);
    }
    entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(kept), entries_.end());
    next_sweep_ = 2 * kept + 256;
    for (DeviceTotals& totals : devices_) {
      if (totals.live <= totals.peak) continue;
      totals.peak = totals.live;
      ++totals.peaks;
    }
  }

 private:
  static void book(const MemoryBlock& block, int64_t sign) {
    Account& account = *block.account;
    if (std::exchange(account.peak, account.totals->peaks) != account.totals->peaks)
      account.before = account.live;
    account.live.by_use[static_cast<size_t>(block.use())] += sign * block.bytes;
    account.live.tensors += sign;
    if (account.is_counted()) account.totals->live += sign * block.bytes;
  }

  /// By more than that part of the peak, unless it is 0.
  bool is_above_peak(int64_t slack = 0) const {
    return std::any_of(devices_.begin(), devices_.end(), [&](const DeviceTotals& each) {
      return each.live > each.peak + (slack > 0 ? each.peak / slack : 0);
    });
  }

  bool drop_if_freed(Entry& entry) {
    if (entry.block == nullptr || !entry.storage.expired()) return false;
    book(*entry.block, -1);
    *spare_.emplace_back(std::exchange(entry.block, nullptr)) = {};
    blocks_.erase(entry.address);
    entry.storage.reset();
    return true;
  }

  ska::flat_hash_map<const void*, MemoryBlock*> blocks_;
  std::deque<MemoryBlock> pool_;
  std::vector<MemoryBlock*> spare_;
  std::vector<Entry> entries_;
  size_t next_sweep_ = 256;
  /// Where the last search has stopped.
  size_t hand_ = 0;
  std::deque<Account> accounts_;
  std::unordered_map<size_t, Account*> by_key_;
  std::deque<DeviceTotals> devices_;
};

}  // namespace lovely::detail
