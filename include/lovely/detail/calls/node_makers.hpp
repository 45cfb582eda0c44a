// Remembers which call made each backward node, within one bound for all threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/detail/locks.hpp"

namespace lovely::detail {

/// Nothing tells when a node is freed, so it keeps the latest 131,072. Those that a backward pass
/// has used up go much sooner, which keeps a training loop's memory level. Safe on any thread.
class NodeMakers {
 public:
  void add(NodeNumber node, const CallRef& call) {
    const size_t stripe = stripe_for(node);
    const StripeLock lock(stripe);
    Blocks& blocks = stripes_[stripe];
    auto block = find(blocks, node);
    if (block == blocks.end()) {
      make_room(blocks);
      block = blocks.insert(blocks.end(), std::make_unique<Block>(Block{first_of(node)}));
    }
    (*block)->calls[node.sequence % kBlockSize] = call;
  }

  /// Null if it is not known. A node that `uses_up` its saved tensors seldom runs again.
  CallRef take(NodeNumber node, bool uses_up) {
    const size_t stripe = stripe_for(node);
    const StripeLock lock(stripe);
    Blocks& blocks = stripes_[stripe];
    const auto block = find(blocks, node);
    if (block == blocks.end()) return {};
    if (uses_up) (*block)->used_up_at = ++clocks_[stripe];
    return (*block)->calls[node.sequence % kBlockSize];
  }

  void clear() {
    for (size_t stripe = 0; stripe < kStripes; ++stripe) {
      const StripeLock lock(stripe);
      stripes_[stripe].clear();
    }
  }

 private:
  static constexpr uint64_t kBlockSize = 64;
  static constexpr size_t kMostBlocks = 64;
  static constexpr ptrdiff_t kMostUsedUp = 2;

  /// Nodes with consecutive numbers on one thread.
  struct Block {
    NodeNumber first;
    /// When one of them was last used up; 0 if none was.
    uint64_t used_up_at = 0;
    std::array<CallRef, kBlockSize> calls = {};
  };
  /// Oldest first.
  using Blocks = std::vector<std::unique_ptr<Block>>;

  static NodeNumber first_of(NodeNumber node) {
    return {node.thread, node.sequence - node.sequence % kBlockSize};
  }
  static size_t stripe_for(NodeNumber node) {
    return (node.thread + node.sequence / kBlockSize) % kStripes;
  }

  static Blocks::iterator find(Blocks& blocks, NodeNumber node) {
    for (auto block = blocks.end(); block != blocks.begin();) {
      if ((*--block)->first == first_of(node)) return block;
    }
    return blocks.end();
  }

  static void make_room(Blocks& blocks) {
    const auto is_used_up = [](const auto& block) { return block->used_up_at > 0; };
    const auto was_used_earlier = [](const auto& a, const auto& b) {
      return a->used_up_at - 1 < b->used_up_at - 1;  // A 0 becomes the largest.
    };
    while (std::count_if(blocks.begin(), blocks.end(), is_used_up) > kMostUsedUp)
      blocks.erase(std::min_element(blocks.begin(), blocks.end(), was_used_earlier));
    if (blocks.size() == kMostBlocks) blocks.erase(blocks.begin());
  }

  std::array<Blocks, kStripes> stripes_;
  std::array<uint64_t, kStripes> clocks_{};
};

}  // namespace lovely::detail
