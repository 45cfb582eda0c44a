// A copy of what a MemoryTracer knows, from which the report is made without its lock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/classify/graph_memory.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/memory/state.hpp"

namespace lovely::detail {

/// Storages of one account that only the small views of one call keep alive.
struct ViewWaste {
  CountedCall views;
  int64_t used = 0;
  int64_t held = 0;
};

struct Balance {
  Account account;
  c10::Device device;
  Holdings at_peak;
  /// That of its largest storage that is alive.
  SmallShape shape = {};
  int64_t largest = 0;
  /// Its tensors that are alive with a graph, and the number of the latest call among those.
  int64_t graphs = 0;
  uint64_t latest_graph = 0;
  ViewWaste waste = {};
};

struct Statement {
  std::vector<Balance> balances;
  std::vector<DeviceTotals> devices;
  CountedCalls extenders;
  CountedCalls unused_graphs;
  /// Of the graph that reaches furthest back.
  int64_t graph_age = 0;
  int64_t graph_nodes = 0;
  int64_t waiting_nodes = 0;
  int64_t steps = 0;
  Series sampled_steps;
  Series graph_ages;
  Series resident_bytes;
};

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// Counts the storage if its views are all that holds it. Autograd's views also hold their base.
inline void add_waste(ViewWaste& waste, const Ledger::Entry& entry, std::vector<at::Tensor>& keep) {
  const MemoryBlock& block = *entry.block;
  int64_t used = 0;
  size_t views = 0;
  size_t holders_of_base = 0;
  CallRef call;
  for (const SmallView& view : block.views) {
    const at::Tensor& t = keep.emplace_back(tensor_behind(view.tensor));
    if (!t.defined() || storage_of(t) != entry.address) continue;
    ++views;
    holders_of_base += t.is_view() ? 1U : 0U;
    used += view.bytes;
    if (!call) call = view.call;
  }
  if (views == 0 || used > block.bytes / 4 || block.savers > 0 ||
      block.tensor.use_count() > holders_of_base ||
      entry.storage.use_count() > views + (holders_of_base > 0 ? 1 : 0))
    return;
  waste = {{call, waste.views.count + 1}, waste.used + used, waste.held + block.bytes};
}

inline Statement statement_of(MemoryState& state) {
  // Another thread may let go of these meanwhile, and they must not be freed under the lock.
  std::vector<at::Tensor> keep;
  const TracerLock lock(&state);
  state.sweep();
  Statement statement;
  std::unordered_map<const Account*, size_t> places;
  for (const Account& account : state.ledger.accounts()) {
    if (account.live.tensors == 0 && account.at_peak().tensors == 0 && account.bytes.empty())
      continue;
    places[&account] = statement.balances.size();
    statement.balances.push_back({account, account.totals->device, account.at_peak()});
  }
  for (const Ledger::Entry& entry : state.ledger.entries()) {
    const MemoryBlock& block = *entry.block;
    Balance& balance = statement.balances[places.at(block.account)];
    if (block.bytes >= balance.largest)
      std::tie(balance.largest, balance.shape) = std::tie(block.bytes, block.shape);
    add_waste(balance.waste, entry, keep);
    const at::Tensor& t = keep.emplace_back(tensor_behind(block.tensor));
    if (!t.defined() || stored_node_of(t) == nullptr || block.step == state.clock) continue;
    ++balance.graphs;
    balance.latest_graph = std::max(balance.latest_graph, block.call);
  }
  if (const MemoryBlock* oldest = state.oldest_graph()) {
    const at::Tensor& t = keep.emplace_back(tensor_behind(oldest->tensor));
    statement.graph_age = oldest->graph_age;
    statement.graph_nodes = t.defined() ? extent_of_graph(stored_node_of(t)).nodes : 0;
  }
  statement.devices.assign(state.ledger.devices().begin(), state.ledger.devices().end());
  statement.extenders = state.extenders;
  statement.unused_graphs = state.savers.unused(state.clock - 4);
  statement.waiting_nodes = state.waiting_nodes;
  statement.steps = state.steps;
  statement.sampled_steps = state.sampled_steps;
  statement.graph_ages = state.graph_ages;
  statement.resident_bytes = state.resident_bytes;
  return statement;
}

LOVELY_END_DETAIL
