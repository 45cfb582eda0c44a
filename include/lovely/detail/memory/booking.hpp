// Enters the tensors of a call in the ledger.
#pragma once

#include <c10/util/hash.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/memory/state.hpp"
#include "lovely/detail/storage/holders.hpp"

LOVELY_BEGIN_DETAIL

/// A number that a program has written, as in `x * 2`, is left out.
template <class Visit>
void for_each_holder(const at::Tensor& t, Visit visit) {
  if (!t.defined() || impl_of(t).is_wrapped_number()) return;
  if (holds_memory(t)) return visit(t);
  if (!has_sparse_layout(t)) return;
  for (const at::Tensor& holder : unobserved([&] { return memory_holders(t); })) visit(holder);
}

inline void note_shape(MemoryBlock& block, const at::Tensor& t) {
  if (t.is_nested() || impl_of(t).has_symbolic_sizes_strides()) return;
  block.shape.assign(t.sizes().begin(), t.sizes().end());
  if (block.bytes < block.account->largest) return;
  block.account->largest = block.bytes;
  block.account->shape = block.shape;
}

/// It has nothing to do with the module that ran before it, as when it makes the next batch.
inline bool follows_by_chance(const InModel& place) {
  return !place.is_exact && place.source == InModel::Source::Outside;
}

/// Equal for the calls that have one site.
inline size_t site_key(const Call& call, bool with_scope) {
  size_t key = call.stack ? call.stack->hash : 0;
  if (call.script) {
    for (const auto& entry : call.script->entries)
      key = c10::get_hash(key, entry.range.start(), entry.filename,
                          entry.range.source() ? entry.range.source()->starting_line_no() : 0);
    for (const std::string& module : call.script->modules) key = c10::get_hash(key, module);
  }
  if (call.scope && with_scope) key = c10::get_hash(key, call.scope->path);
  return call.forward() != nullptr ? c10::get_hash(key, site_key(*call.forward(), with_scope))
                                   : key;
}

/// Hold a TracerLock.
class Booking {
 public:
  Booking(MemoryState& state, const CallRef& call)
      : state_(state), ledger_(state.ledger), call_(call) {}

  void take_arguments(const RunningCall& running) {
    const bool writes_parameter =
        std::any_of(running.arguments.begin(), running.arguments.end(),
                    [](const Operand& each) { return each.is_written && each.is_parameter; });
    for (const Operand& argument : running.arguments) {
      const bool is_of_model =
          argument.is_parameter || (place().is_exact && state_.model->find(argument.tensor));
      // An optimizer keeps what it updates in place, or what it updates a parameter from.
      const bool is_state = call_->phase == Phase::Update &&
                            (argument.is_written || (writes_parameter && argument.maker &&
                                                     argument.maker->phase == Phase::Update));
      for_each_holder(argument.tensor, [&](const at::Tensor& t) {
        MemoryBlock& block = known_or_outside(t);
        if (is_of_model) give_use(block, Use::Parameter);
        if (is_state && block.own_use == Use::Rest) give_use(block, Use::OptimizerState);
        if (argument.maker && argument.maker->phase == Phase::Backward &&
            block.own_use == Use::Rest)
          give_use(block, Use::Gradient);
      });
    }
  }

  /// Returns the block, whether it is new, resized or neither.
  MemoryBlock& take_result(const at::Tensor& t) {
    MemoryBlock* block = ledger_.find(storage_of(t));
    const auto bytes = static_cast<int64_t>(storage_of(t)->nbytes());
    if (block != nullptr && block->bytes == bytes) return *block;
    if (block == nullptr) {
      if (is_borrowed(t) || call_->op->name == "aten::set_") return known_or_outside(t);
      block = &ledger_.add(t, account(MemoryOrigin::Made, t),
                           call_->phase == Phase::Backward ? Use::Gradient : Use::Rest);
    } else {
      ledger_.change(*block, [&] {
        block->bytes = bytes;
        block->account = &account(MemoryOrigin::Made, t);
      });
    }
    note_shape(*block, t);
    return *block;
  }

  void take_results(const RunningCall& running) {
    const int64_t graph_age = call_->builds_graph ? extend_graph(running) : 0;
    const auto take_computed = [&](const Operand& operand) {
      for_each_holder(operand.tensor, [&](const at::Tensor& t) {
        MemoryBlock& block = take_result(t);
        // A write through a view gives the base its graph.
        const at::Tensor base = operand.is_written ? base_of_view(t) : at::Tensor();
        block.tensor = weak_tensor(base.defined() ? base : t);
        block.call = call_->number;
        block.step = state_.clock;
        block.graph_age = graph_age;
        if (operand.is_new) note_shape(block, t);
      });
    };
    bool has_written = false;
    for (const Operand& argument : running.arguments) {
      has_written |= argument.is_written;
      if (argument.is_written) take_computed(argument);
    }
    for (const Operand& result : running.results) {
      if (result.is_new) {
        take_computed(result);
      } else if (!has_written) {
        note_view(result.tensor);
      }
    }
  }

 private:
  InModel place() const { return state_.model ? state_.model->place_of(*call_) : InModel(); }

  Account& account(MemoryOrigin origin, const at::Tensor& t) {
    return account(origin, t.storage().device());
  }

  Account& account(MemoryOrigin origin, c10::Device device) {
    // A program may give each step a scope of its own.
    constexpr size_t kMostScopes = 1 << 14;
    const InModel where = place();
    return ledger_.account(site_key(*call_, ledger_.accounts().size() < kMostScopes), call_,
                           follows_by_chance(where) ? InModel::kNoModule : where.module, origin,
                           device);
  }

  MemoryBlock& known_or_outside(const at::Tensor& t) {
    if (MemoryBlock* known = ledger_.find(storage_of(t))) return *known;
    MemoryBlock& block = ledger_.add(
        t, account(is_borrowed(t) ? MemoryOrigin::Borrowed : MemoryOrigin::Outside, t), Use::Rest);
    note_shape(block, t);
    return block;
  }

  void give_use(MemoryBlock& block, Use use) {
    if (block.own_use == use) return;
    ledger_.change(block, [&] {
      block.own_use = use;
      if (block.account->origin != MemoryOrigin::Outside) return;
      const Account& outside = *block.account;
      block.account = &account(MemoryOrigin::Earlier, outside.totals->device);
      if (block.account->largest < block.bytes) block.account->largest = block.bytes;
      if (block.account->largest == block.bytes) block.account->shape = block.shape;
    });
  }

  /// Returns how many ends of steps the graph of the results reaches back over.
  int64_t extend_graph(const RunningCall& running) {
    int64_t age = 0;
    bool extends = false;
    for (const Operand& argument : running.arguments) {
      const MemoryBlock* block = argument.is_parameter || stored_node_of(argument.tensor) == nullptr
                                     ? nullptr
                                     : ledger_.find(storage_of(argument.tensor));
      if (block == nullptr) continue;
      extends |= block->step < state_.clock && block->graph_age > 0;
      age = std::max(age, block->graph_age + (block->step < state_.clock ? 1 : 0));
    }
    const auto is_computed = [](const Operand& operand) {
      return operand.is_new || operand.is_written;
    };
    if (extends && (std::any_of(running.results.begin(), running.results.end(), is_computed) ||
                    std::any_of(running.arguments.begin(), running.arguments.end(), is_computed)))
      count_call(state_.extenders, call_);
    return age;
  }

  void note_view(const at::Tensor& t) {
    MemoryBlock* block = holds_memory(t) && !t.is_nested() ? ledger_.find(storage_of(t)) : nullptr;
    if (block == nullptr || block->own_use != Use::Rest || impl_of(t).has_symbolic_sizes_strides())
      return;
    const int64_t bytes = t.numel() * t.element_size();
    std::vector<SmallView>& views = block->views;
    // An operator such as `contiguous` may return the very tensor that it took.
    if (bytes > block->bytes / 4 ||
        (!views.empty() && views.back().tensor.lock() == t.getIntrusivePtr()))
      return;
    if (views.size() == views.capacity()) {
      views.erase(std::remove_if(views.begin(), views.end(),
                                 [](const SmallView& view) { return view.tensor.expired(); }),
                  views.end());
      views.reserve(2 * views.size());
    }
    views.push_back({weak_tensor(t), call_, bytes});
  }

  MemoryState& state_;
  Ledger& ledger_;
  const CallRef& call_;
};

LOVELY_END_DETAIL
