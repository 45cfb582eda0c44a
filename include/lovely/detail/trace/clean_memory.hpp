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

namespace lovely::detail {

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

  void add(const at::Tensor& t, Entry entry) {
    std::optional<Entry> held(std::move(entry));
    List& list = lists_.get();
    const bool is_new = states_.update(t, [&](State& state) {
      std::swap(state.entry, held);
      return state.enter(list);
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

  /// An operator has computed with it, and so has shown any NaN that matters.
  void mark_taken(const at::Tensor& t) {
    states_.visit(memory_of(t), [](State& state) { state.is_taken = true; });
  }

  /// This thread has written it.
  void mark_untaken(const at::Tensor& t) {
    List& list = lists_.get();
    bool is_new = false;
    states_.visit(memory_of(t), [&](State& state) { is_new = state.enter(list); });
    if (is_new) list.add(t);
  }

  /// What this thread has made and no operator has taken. Only the latest few are given again by
  /// the next call, or a program that keeps a tensor of each step would take quadratic time.
  std::vector<std::pair<WeakMemory, Entry>> untaken() {
    constexpr size_t kGivenAgain = 64;
    List& list = lists_.get();
    std::vector<std::pair<WeakMemory, Entry>> found;
    std::vector<WeakMemory> kept;
    for (auto memory = list.memories.rbegin(); memory != list.memories.rend(); ++memory) {
      states_.visit(memory->key(), [&](State& state) {
        if (state.list != &list) return;
        const bool is_open = state.entry && !state.is_taken && !memory->is_freed();
        if (is_open) found.emplace_back(*memory, *state.entry);
        if (is_open && found.size() <= kGivenAgain) {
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
    /// The list that has it, if one does. It is only compared.
    const List* list = nullptr;

    /// It has been written. Returns whether that list lacks it.
    bool enter(const List& own) {
      is_taken = false;
      return std::exchange(list, &own) != &own;
    }
  };

  StorageMap<State> states_;
  PerThread<List> lists_;
};

}  // namespace lovely::detail
