// Follows the backward nodes that have saved tensors, until they run or are dropped.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <unordered_map>
#include <utility>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/libtorch/saved_tensors.hpp"
#include "lovely/detail/memory/ledger.hpp"

namespace lovely::detail {

/// A call, and how often its place in the program has done something.
struct CountedCall {
  CallRef call;
  int64_t count = 0;
};

/// By the hash of the stack.
using CountedCalls = std::map<size_t, CountedCall>;

inline void count_call(CountedCalls& calls, const CallRef& call) {
  ++calls.try_emplace(call->stack->hash, CountedCall{call}).first->second.count;
}

/// It keeps no node alive. Hold a TracerLock.
class Savers {
 public:
  explicit Savers(Ledger& ledger) : ledger_(ledger) {}

  /// `first_layer` is the node's call if that starts a graph from parameters, and else null.
  void add(const torch::autograd::Node& node, c10::ArrayRef<at::Tensor> holders,
           const CallRef& first_layer, int64_t step) {
    if (savers_.size() >= next_sweep_) sweep();
    const auto [entry, is_new] =
        savers_.try_emplace(&node, Saver{WeakNode(pointer_to(node)), first_layer, step});
    if (!is_new) return;
    for (const at::Tensor& holder : holders) {
      MemoryBlock* block = ledger_.find(storage_of(holder));
      if (block == nullptr || block->own_use != Use::Rest) continue;
      entry->second.saved.emplace_back(holder);
      ledger_.change(*block, [&] { ++block->savers; });
    }
  }

  void note_run(const torch::autograd::Node* node, bool keeps_graph) {
    const auto found = savers_.find(node);
    if (found == savers_.end()) return;
    found->second.first_layer.reset();
    if (!keeps_graph) drop(found);
  }

  void sweep() {
    for (auto each = savers_.begin(); each != savers_.end();)
      each = each->second.node.expired() ? drop(each) : std::next(each);
    next_sweep_ = 2 * savers_.size() + 64;
  }

  /// The first layers of graphs that were dropped unused, or are from before that step and unused.
  CountedCalls unused(int64_t step) const {
    CountedCalls calls = unused_;
    for (const auto& [node, saver] : savers_) {
      if (saver.first_layer && saver.step < step) count_call(calls, saver.first_layer);
    }
    return calls;
  }

 private:
  struct Saver {
    WeakNode node;
    /// Null once it has run.
    CallRef first_layer;
    int64_t step;
    c10::SmallVector<WeakMemory, 2> saved = {};
  };
  using Table = std::unordered_map<const torch::autograd::Node*, Saver>;

  Table::iterator drop(Table::iterator entry) {
    if (entry->second.first_layer) count_call(unused_, entry->second.first_layer);
    for (const WeakMemory& memory : entry->second.saved) {
      if (MemoryBlock* block = ledger_.find(memory.key()))
        ledger_.change(*block, [&] { --block->savers; });
    }
    return savers_.erase(entry);
  }

  Ledger& ledger_;
  Table savers_;
  size_t next_sweep_ = 0;
  CountedCalls unused_;
};

}  // namespace lovely::detail
