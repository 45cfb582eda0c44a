// What the record and its listeners keep for each thread.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/sites/stack.hpp"

namespace lovely::detail {

class Listener;
using Listeners = std::vector<std::shared_ptr<Listener>>;

/// Autograd numbers its nodes on each thread in the order in which forward operators make them.
struct NodeNumber {
  uint64_t thread;
  uint64_t sequence;

  bool operator==(const NodeNumber& other) const {
    return thread == other.thread && sequence == other.sequence;
  }
};

/// The number that the next backward node made on this thread will get.
inline NodeNumber next_node_number() {
  return {at::RecordFunction::currentThreadId(), at::sequence_number::peek()};
}

struct RunThread {
  /// The listeners as they were at the hook's `generation`. An idle thread keeps none alive.
  std::weak_ptr<const Listeners> listeners;
  uint64_t generation = 0;
  /// These spare the lock of the hook's own tables. An operator's key is the address of its name.
  ska::flat_hash_map<const char*, const Operator*> operators;
  ska::flat_hash_map<std::string_view, const Operator*> nodes;
  KnownStacks stacks;

  /// Operators call operators. This is the context of the outermost one that is running, or null.
  at::ObserverContext* running_operator = nullptr;
  /// The context of the innermost event of a backward node, or null.
  at::ObserverContext* running_node = nullptr;
  c10::intrusive_ptr<Scope> scope;
  int exempt_scopes = 0;

  /// The next number for a node, after the last operator. Between two operators it moves when a
  /// custom function starts.
  uint64_t sequence = 0;
  /// Operators may have run unseen since then, which moves it too.
  bool has_missed_calls = true;
  /// The next number while the latest custom function ran.
  uint64_t function_sequence = UINT64_MAX;

  /// The values of each PerThread, after their owners.
  std::vector<std::pair<std::weak_ptr<const void>, std::shared_ptr<void>>> notes;
};

/// A destructor of a static may run operators after the thread's own objects are gone. It then gets
/// a new state, which is never freed.
LOVELY_SHARED RunThread& run_thread() {
  thread_local RunThread* state = nullptr;
  thread_local bool has_ended = false;
  struct Owner {
    ~Owner() {
      has_ended = true;
      delete std::exchange(state, nullptr);
    }
  };
  if (state != nullptr) return *state;
  if (!has_ended) {
    thread_local Owner owner;
  }
  return *(state = new RunThread());
}

/// A value for each thread, which needs no lock. It may outlive this object, so it must hold no
/// tensor once its events have ended.
template <class Value>
class PerThread {
 public:
  Value& get() const {
    auto& notes = run_thread().notes;
    for (const auto& [owner, value] : notes) {
      if (!owner.owner_before(identity_) && !identity_.owner_before(owner))
        return *static_cast<Value*>(value.get());
    }
    const auto is_orphan = [](const auto& note) { return note.first.expired(); };
    notes.erase(std::remove_if(notes.begin(), notes.end(), is_orphan), notes.end());
    return *static_cast<Value*>(
        notes.emplace_back(identity_, std::make_shared<Value>()).second.get());
  }

 private:
  std::shared_ptr<const void> identity_ = std::make_shared<char>();
};

}  // namespace lovely::detail
