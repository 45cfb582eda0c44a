// Finds tensors that the program keeps with their graphs, as in a list, where no operator shows it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <unordered_map>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"

namespace lovely::detail {

/// It keeps no tensor alive. Hold a TracerLock.
class GraphResults {
 public:
  void add(const at::Tensor& t, const CallRef& call, int64_t round) {
    if (storage_of(t) == nullptr) return;
    if (results_.size() >= next_sweep_) sweep();
    results_.push_back({weak_tensor(t), call, round});
  }

  /// A call whose results of several rounds are all alive, or null. The last of such calls made
  /// what the program keeps, and the others what its graph has saved.
  CallRef take_kept() {
    constexpr size_t kTooMany = 4;
    sweep();
    std::unordered_map<size_t, std::set<int64_t>> rounds;
    CallRef kept;
    for (const Result& result : results_) {
      std::set<int64_t>& own = rounds[result.call->stack->hash];
      own.insert(result.round);
      if (own.size() >= kTooMany) kept = result.call;
    }
    if (kept) results_.clear();
    return kept;
  }

 private:
  struct Result {
    WeakTensor tensor;
    CallRef call;
    int64_t round;
  };

  void sweep() {
    const auto has_no_graph = [](const Result& result) {
      const at::Tensor t = tensor_behind(result.tensor);
      return !t.defined() || stored_node_of(t) == nullptr;
    };
    results_.erase(std::remove_if(results_.begin(), results_.end(), has_no_graph), results_.end());
    next_sweep_ = 2 * results_.size() + 1024;
  }

  std::vector<Result> results_;
  size_t next_sweep_ = 0;
};

}  // namespace lovely::detail
