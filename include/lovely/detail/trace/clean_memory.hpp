// Remembers the memory that the tracer has seen without a NaN. If one turns up there, no operator
// has written it.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/detail/storage/access.hpp"

namespace lovely::detail {

/// Where a view lies in its storage.
struct StoragePart {
  c10::DimVector sizes;
  c10::DimVector strides;
  int64_t offset;

  bool operator==(const StoragePart& other) const {
    return offset == other.offset && sizes == other.sizes && strides == other.strides;
  }
};

/// Empty if it has all of its storage, or is no plain view of one.
inline std::optional<StoragePart> part_of_storage(const at::Tensor& t) {
  const c10::TensorImpl& impl = impl_of(t);
  if (storage_of(t) == nullptr || impl.has_symbolic_sizes_strides() || impl.is_nested() ||
      impl.is_python_dispatch() ||
      (static_cast<size_t>(impl.numel()) * impl.itemsize() == storage_of(t)->nbytes() &&
       impl.is_non_overlapping_and_dense()))
    return std::nullopt;
  return StoragePart{c10::DimVector(impl.sizes()), c10::DimVector(impl.strides()),
                     impl.storage_offset()};
}

/// Safe on any thread.
class CleanMemory {
 public:
  struct Entry {
    /// The tensor that has all of it. Views may outlive that.
    WeakTensor tensor = weak_tensor({});
    c10::ScalarType dtype = c10::kFloat;
    /// The call that made it, or null if it is older than the tracer; and the number that was next
    /// then.
    CallRef maker = {};
    NodeNumber made = {};
  };

  /// Memory of which operators have taken only these parts, if any.
  struct Untaken {
    WeakMemory memory;
    Entry entry;
    std::vector<StoragePart> taken_parts;
  };

  void add(const at::Tensor& t, Entry entry) {
    std::optional<Entry> held(std::move(entry));
    List& list = lists_.get();
    const bool is_new = states_.update(t, [&](State& state) {
      std::swap(state.entry, held);
      return state.enter(list, /*is_whole=*/true);
    });
    if (is_new) list.add(t);
  }

  void forget(const at::Tensor& t) {
    states_.visit(memory_of(t), [](State& state) { state.entry.reset(); });
  }
  void forget_all() { states_.clear(); }

  std::optional<Entry> find(const at::Tensor& t) {
    std::optional<Entry> entry;
    states_.visit(memory_of(t), [&](const State& state) { entry = state.entry; });
    return entry;
  }

  /// An operator has computed with it, and so has shown any NaN that matters in that view. Memory
  /// that is written in parts, or taken in very many, counts as taken whole. So does borrowed
  /// memory, which its owner may free once it is used.
  void mark_taken(const at::Tensor& t) {
    constexpr size_t kMostParts = 64;
    constexpr size_t kMostBytesReadAgain = size_t{1} << 20U;
    states_.visit(memory_of(t), [&](State& state) {
      if (state.is_taken || !state.entry) return;
      std::optional<StoragePart> part = state.was_written_whole ? part_of_storage(t) : std::nullopt;
      std::vector<StoragePart>& parts = state.taken_parts;
      state.is_taken = !part || t.scalar_type() != state.entry->dtype || is_borrowed(t);
      if (state.is_taken || std::find(parts.begin(), parts.end(), *part) != parts.end()) return;
      parts.push_back(std::move(*part));
      state.is_taken = parts.size() > kMostParts;
      state.is_given_once = storage_of(t)->nbytes() > kMostBytesReadAgain;
    });
  }

  /// The same for all of its storage.
  void excuse(const at::Tensor& t) {
    states_.visit(memory_of(t), [](State& state) { state.is_taken = true; });
  }

  /// This thread has written a part of it.
  void mark_untaken(const at::Tensor& t) {
    List& list = lists_.get();
    bool is_new = false;
    states_.visit(memory_of(t),
                  [&](State& state) { is_new = state.enter(list, /*is_whole=*/false); });
    if (is_new) list.add(t);
  }

  /// What this thread has made and no operator has taken whole. Only the latest few are given again
  /// by the next call, or a program that keeps a tensor of each step would take quadratic time.
  std::vector<Untaken> untaken() {
    // Each kind has its own places, so that sliced tensors do not push out the unused ones.
    int places_for_unused = 64;
    int places_for_sliced = 16;
    List& list = lists_.get();
    std::vector<Untaken> found;
    std::vector<WeakMemory> kept;
    for (auto memory = list.memories.rbegin(); memory != list.memories.rend(); ++memory) {
      states_.visit(memory->key(), [&](State& state) {
        if (state.list != &list) return;
        const bool is_open = state.entry && !state.is_taken && !memory->is_freed();
        if (is_open) found.push_back({*memory, *state.entry, state.taken_parts});
        int& places = state.taken_parts.empty() ? places_for_unused : places_for_sliced;
        if (is_open && !state.is_given_once && places-- > 0) {
          kept.push_back(*memory);
        } else {
          state.list = nullptr;
        }
      });
    }
    list.memories.assign(kept.rbegin(), kept.rend());
    std::reverse(found.begin(), found.end());
    return found;
  }

 private:
  struct List {
    std::vector<WeakMemory> memories;
    size_t next_sweep = 0;

    void add(const at::Tensor& t) {
      // Waiting until the list has doubled keeps the time linear.
      if (memories.size() >= next_sweep) {
        const auto is_freed = [](const WeakMemory& memory) { return memory.is_freed(); };
        memories.erase(std::remove_if(memories.begin(), memories.end(), is_freed), memories.end());
        next_sweep = 2 * memories.size() + 64;
      }
      memories.emplace_back(t);
    }
  };
  struct State {
    std::optional<Entry> entry;
    bool is_taken = false;
    bool was_written_whole = false;
    /// A data set that is taken batch by batch is too large to read at each check.
    bool is_given_once = false;
    std::vector<StoragePart> taken_parts;
    /// The list that has it, if one does. It is only compared.
    const List* list = nullptr;

    /// It has been written. Returns whether that list lacks it.
    bool enter(const List& own, bool is_whole) {
      was_written_whole = is_whole;
      is_taken = is_given_once = false;
      taken_parts.clear();
      return std::exchange(list, &own) != &own;
    }
  };

  StorageMap<State> states_;
  PerThread<List> lists_;
};

}  // namespace lovely::detail
