// Passes LibTorch's RecordFunction events, for operators and backward nodes alike, to listeners.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/hook/roles.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/thread_state.hpp"

namespace lovely::detail {

using Listeners = std::vector<std::shared_ptr<Listener>>;

/// LibTorch's callbacks are plain functions, so they find the listeners here.
struct Hook {
  std::mutex mutex;
  /// Replaced as a whole, so that an event can keep the listeners that it started with.
  std::shared_ptr<const Listeners> listeners = std::make_shared<Listeners>();
  at::CallbackHandle handle = 0;
  /// By name and overload.
  std::map<std::pair<std::string, std::string>, OperatorRole> roles;
};

LOVELY_SHARED Hook& hook() {
  static auto* const instance = new Hook();  // It is never destroyed, since a tracer may be static.
  return *instance;
}

/// Operators call operators. This is true while an outermost one runs on this thread.
LOVELY_SHARED bool& is_inside_operator() {
  thread_local bool inside = false;
  return inside;
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// The number that the next backward node made on this thread will get.
inline NodeNumber next_node_number() {
  return {at::RecordFunction::currentThreadId(), at::sequence_number::peek()};
}

/// The events of all listeners for one operator or node.
class HookContext final : public at::ObserverContext {
 public:
  template <class Start>
  HookContext(std::shared_ptr<const Listeners> listeners, bool is_operator, Start start)
      : listeners_(std::move(listeners)), was_inside_(is_inside_operator()) {
    for (const auto& listener : *listeners_) {
      if (listener->is_resting()) continue;
      if (auto event = start(*listener)) events_.push_back(std::move(event));
    }
    // The operators of a backward node are outermost, even if an operator started the pass.
    is_inside_operator() = is_operator;
  }

  void finish(const at::RecordFunction& record) {
    is_inside_operator() = was_inside_;
    const bool threw = std::uncaught_exceptions() != exceptions_;
    for (const auto& event : events_) event->finish(record.outputs(), threw);
  }

 private:
  std::shared_ptr<const Listeners> listeners_;
  std::vector<std::unique_ptr<HookEvent>> events_;
  bool was_inside_;
  int exceptions_ = std::uncaught_exceptions();
};

inline const OperatorRole& role_for(const at::RecordFunction& record,
                                    const c10::OperatorName& name) {
  const std::lock_guard<std::mutex> lock(hook().mutex);
  const auto [entry, is_new] = hook().roles.try_emplace({name.name, name.overload_name});
  if (is_new) entry->second = role_of(record.operator_schema().value());
  return entry->second;
}

/// Empty if the event is not about a backward node. Each node has two: its own, and one around it
/// in which the engine runs its hooks and adds up its gradients.
inline std::optional<BackwardCall> backward_call(const at::RecordFunction& record) {
  constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";
  BackwardCall call{record.name(), std::nullopt};
  if (call.name.substr(0, kEnginePrefix.size()) == kEnginePrefix) {
    call.name.remove_prefix(kEnginePrefix.size());
  } else if (record.scope() != at::RecordScope::BACKWARD_FUNCTION) {
    return std::nullopt;
  }
  if (const auto node = torch::autograd::get_current_node()) {
    call.number = {node->thread_id(), node->sequence_nr()};
  }
  return call;
}

/// Null if all are resting.
inline std::shared_ptr<const Listeners> active_listeners() {
  const std::lock_guard<std::mutex> lock(hook().mutex);
  for (const auto& listener : *hook().listeners) {
    if (!listener->is_resting()) return hook().listeners;
  }
  return nullptr;
}

inline std::unique_ptr<at::ObserverContext> on_event_start(const at::RecordFunction& record) {
  // An inspection that began before the hook was set has not switched the events off.
  if (is_inspecting()) return nullptr;
  // A pool's thread works for an operator that is watched on its own thread.
  if (at::in_parallel_region()) return nullptr;
  const std::optional<BackwardCall> backward = backward_call(record);
  if (!backward && is_inside_operator()) return nullptr;
  std::shared_ptr<const Listeners> listeners = active_listeners();
  if (!listeners) return nullptr;

  const at::DisableRecordFunctionGuard no_recursion;
  if (backward) {
    return std::make_unique<HookContext>(std::move(listeners), false, [&](Listener& listener) {
      return listener.backward_node_starts(*backward);
    });
  }
  const auto name = record.operator_name();
  if (!name) return nullptr;
  const OperatorCall call{name->name, role_for(record, *name), arguments_of(record)};
  return std::make_unique<HookContext>(std::move(listeners), true, [&](Listener& listener) {
    return listener.operator_starts(call);
  });
}

inline void on_event_end(const at::RecordFunction& record, at::ObserverContext* context) {
  if (context == nullptr) return;
  const at::DisableRecordFunctionGuard no_recursion;
  static_cast<HookContext*>(context)->finish(record);
}

/// `function` is the public one that the error names, where this LibTorch cannot be watched.
inline void start_listening(const char* function, std::shared_ptr<Listener> listener) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      kCanReadOperatorArguments, "lovely::", function,
      ": it must read the arguments of operators, but this LibTorch hides them");
  const std::lock_guard<std::mutex> lock(hook().mutex);
  Listeners listeners = *hook().listeners;
  if (listeners.empty()) {
    hook().handle = at::addGlobalCallback(
        at::RecordFunctionCallback(on_event_start, on_event_end)
            .needsInputs(true)
            .needsOutputs(true)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  }
  listeners.push_back(std::move(listener));
  hook().listeners = std::make_shared<Listeners>(std::move(listeners));
}

/// Events that have begun still finish, and keep the listener alive until they do.
inline void stop_listening(const std::shared_ptr<Listener>& listener) {
  const std::lock_guard<std::mutex> lock(hook().mutex);
  Listeners listeners = *hook().listeners;
  listeners.erase(std::remove(listeners.begin(), listeners.end(), listener), listeners.end());
  if (listeners.empty()) at::removeCallback(hook().handle);
  hook().listeners = std::make_shared<Listeners>(std::move(listeners));
}

LOVELY_END_DETAIL
