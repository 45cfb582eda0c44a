// Keeps a value for each storage that is alive, without keeping any alive.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/core/Tensor.h>
#include <c10/util/flat_hash_map.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/locks.hpp"

namespace lovely::detail {

/// These keep the address from being used again, but not the data from being freed.
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

inline WeakTensor weak_tensor(const at::Tensor& t) { return WeakTensor(t.getIntrusivePtr()); }

/// Undefined if it is gone.
inline at::Tensor tensor_behind(const WeakTensor& weak) { return at::Tensor(weak.lock()); }

/// A weak pointer to a compressed sparse tensor would keep its parts alive, so such a tensor goes
/// by the storage of its values. Null for any other without one.
inline c10::StorageImpl* storage_behind(const at::Tensor& t) {
  if (storage_of(t) != nullptr) return storage_of(t);
  const auto* compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(&impl_of(t));
  return compressed != nullptr ? storage_of(compressed->values()) : nullptr;
}

/// The same for a tensor and its views. A tensor without a storage stands for itself.
inline const void* memory_of(const at::Tensor& t) {
  const void* storage = storage_behind(t);
  return storage != nullptr ? storage : &impl_of(t);
}

/// Keeps `memory_of` a tensor unique, and tells whether that memory still lives.
class WeakMemory {
 public:
  explicit WeakMemory(const at::Tensor& t)
      : key_(memory_of(t)),
        storage_(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage_behind(t))),
        tensor_(weak_tensor(key_ == &impl_of(t) ? t : at::Tensor())) {}

  const void* key() const { return key_; }
  bool is_freed() const { return storage_.expired() && tensor_.expired(); }
  /// Null if it is freed, or if the tensor had none.
  c10::Storage storage() const { return storage_.lock(); }

 private:
  const void* key_;
  WeakStorage storage_;
  WeakTensor tensor_;
};

/// Safe on any thread. The functions that it is given run under a StripeLock, so they must be
/// brief.
template <class Value>
class StorageMap {
 public:
  /// Calls `change(value)`, on a new value if there is none.
  template <class Change>
  auto update(const at::Tensor& t, Change change) {
    const void* key = memory_of(t);
    const size_t index = stripe_of(key);
    const StripeLock lock(index);
    Stripe& stripe = stripes_[index];
    auto found = stripe.entries.find(key);
    if (found == stripe.entries.end()) {
      if (stripe.entries.size() >= stripe.next_sweep) sweep(stripe);
      found = stripe.entries.emplace(key, Entry{WeakMemory(t), Value()}).first;
      is_used_.store(true, std::memory_order_relaxed);
    }
    return change(found->second.value);
  }

  /// Calls `use(value)` if there is one.
  template <class Use>
  void visit(const void* key, Use use) {
    if (!is_used()) return;
    const size_t index = stripe_of(key);
    const StripeLock lock(index);
    const auto found = stripes_[index].entries.find(key);
    if (found != stripes_[index].entries.end()) use(found->second.value);
  }

  std::optional<Value> find(const void* key) {
    std::optional<Value> copy;
    visit(key, [&](const Value& value) { copy = value; });
    return copy;
  }

  /// False until the first value is added.
  bool is_used() const { return is_used_.load(std::memory_order_relaxed); }

  void clear() {
    for (size_t index = 0; index < kStripes; ++index) {
      const StripeLock lock(index);
      stripes_[index] = {};
    }
  }

 private:
  struct Entry {
    WeakMemory memory;
    Value value;
  };
  struct Stripe {
    ska::flat_hash_map<const void*, Entry> entries;
    size_t next_sweep = 0;
  };

  /// Drops the freed storages. It waits until their number has doubled, which keeps the time
  /// linear.
  static void sweep(Stripe& stripe) {
    for (auto each = stripe.entries.begin(); each != stripe.entries.end();) {
      if (each->second.memory.is_freed()) {
        each = stripe.entries.erase(each);
      } else {
        ++each;
      }
    }
    if (stripe.entries.bucket_count() > 16 * stripe.entries.size() + 256)
      stripe.entries.shrink_to_fit();
    stripe.next_sweep = 2 * stripe.entries.size() + 8;
  }

  std::array<Stripe, kStripes> stripes_;
  std::atomic<bool> is_used_{false};
};

}  // namespace lovely::detail
