// Passes LibTorch's RecordFunction events, for operators and backward nodes alike, to listeners.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <memory>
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
#include "lovely/detail/process.hpp"

namespace lovely::detail {

using Listeners = std::vector<std::shared_ptr<Listener>>;

/// LibTorch's callbacks are plain functions, so they find the listeners here.
struct Hook {
  /// The outermost operators that are running, on all threads, outside parallel regions.
  std::atomic<int> running{0};

  // The rest needs a ProcessLock.

  /// Replaced as a whole, so that an event can keep the listeners that it started with.
  std::shared_ptr<const Listeners> listeners = std::make_shared<Listeners>();
  at::CallbackHandle handle = 0;
  /// By name and overload.
  std::map<std::pair<std::string, std::string>, OperatorRole> roles;
};

LOVELY_SHARED Hook& hook() {
  static std::atomic<Hook*> slot{nullptr};
  return made_once(slot);
}

/// Operators call operators. This is the context of the outermost one that is running on this
/// thread, or null.
LOVELY_SHARED at::ObserverContext*& running_operator() {
  thread_local at::ObserverContext* context = nullptr;
  return context;
}

/// The context of the engine's event around the node that is running on this thread, if a listener
/// watches that node's gradients.
LOVELY_SHARED at::ObserverContext*& watched_node() {
  thread_local at::ObserverContext* context = nullptr;
  return context;
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// The number that the next backward node made on this thread will get.
inline NodeNumber next_node_number() {
  return {at::RecordFunction::currentThreadId(), at::sequence_number::peek()};
}

/// A call from TorchScript comes with the interpreter's whole stack, of which only the top is its
/// own.
template <class Value>
c10::ArrayRef<Value> top_of(c10::ArrayRef<Value> stack, size_t count) {
  return stack.size() > count ? c10::ArrayRef<Value>(stack.end() - count, count) : stack;
}

class EventContext : public at::ObserverContext {
 public:
  virtual void finish(const at::RecordFunction& record) = 0;
};

/// The events of all listeners for one outermost operator or one node.
class HookContext final : public EventContext {
 public:
  /// A node has no `role`.
  template <class Start>
  HookContext(std::shared_ptr<const Listeners> listeners, const OperatorRole* role, Start start)
      : listeners_(std::move(listeners)),
        result_count_(role != nullptr ? role->result_count : 0),
        is_counted_(role != nullptr && !at::in_parallel_region()) {
    for (const auto& listener : *listeners_) {
      if (listener->is_resting()) continue;
      if (auto event = start(*listener)) events_.push_back(std::move(event));
    }
    // The operators of a backward node are outermost, even if an operator started the pass.
    running_operator() = role != nullptr ? this : nullptr;
    if (is_counted_) ++hook().running;
  }

  void finish(const at::RecordFunction& record) override {
    running_operator() = outer_;
    watched_node() = outer_node_;
    if (is_counted_) --hook().running;
    const bool threw = std::uncaught_exceptions() != exceptions_;
    for (const auto& event : events_)
      event->finish(top_of<c10::IValue>(record.outputs(), result_count_), threw);
  }

  bool watches_inner_operators() const {
    return std::any_of(events_.begin(), events_.end(),
                       [](const auto& event) { return event->watches_inner_operators(); });
  }

  void inner_operator_finished(const at::RecordFunction& record) {
    for (const auto& event : events_) {
      if (event->watches_inner_operators()) event->inner_operator_finished(record.outputs());
    }
  }

  /// Returns whether any listener wants the gradients of this node.
  bool watch(const torch::autograd::Node& node) {
    for (const auto& event : events_) {
      if (event->watches_gradients(node)) watching_.push_back(event.get());
    }
    watched_node() = watching_.empty() ? nullptr : this;
    return !watching_.empty();
  }

  void node_returned(const std::vector<at::Tensor>& results,
                     const std::vector<at::Tensor>& gradients) {
    for (HookEvent* event : watching_) event->node_returned(results, gradients);
  }

 private:
  std::shared_ptr<const Listeners> listeners_;
  std::vector<std::unique_ptr<HookEvent>> events_;
  size_t result_count_;
  bool is_counted_;
  std::vector<HookEvent*> watching_;
  at::ObserverContext* outer_ = running_operator();
  at::ObserverContext* outer_node_ = watched_node();
  int exceptions_ = std::uncaught_exceptions();
};

class InnerContext final : public EventContext {
 public:
  explicit InnerContext(HookContext& outermost) : outermost_(&outermost) {}

  /// An asynchronous operator can end on another thread, or after the one that called it.
  void finish(const at::RecordFunction& record) override {
    if (running_operator() == outermost_) outermost_->inner_operator_finished(record);
  }

 private:
  HookContext* outermost_;
};

/// No event has the results of a node, but a hook on the node gets them. It stays there, since
/// another thread may be running the node, and does nothing once no listener watches.
class GradientHook final : public torch::autograd::FunctionPostHook {
 public:
  static void add_once(torch::autograd::Node& node) {
    const ProcessLock lock;
    for (const auto& hook : node.post_hooks()) {
      if (dynamic_cast<const GradientHook*>(hook.get()) != nullptr) return;
    }
    node.add_post_hook(std::make_unique<GradientHook>());
  }

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& results,
                                     const std::vector<at::Tensor>& gradients) override {
    const at::DisableRecordFunctionGuard no_recursion;
    if (auto* context = static_cast<HookContext*>(watched_node()))
      context->node_returned(results, gradients);
    return results;
  }
};

inline const OperatorRole& role_for(const c10::OperatorName& name) {
  const std::pair key(name.name, name.overload_name);
  {
    const ProcessLock lock;
    if (const auto known = hook().roles.find(key); known != hook().roles.end())
      return known->second;
  }
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(name.name.c_str(), name.overload_name.c_str());
  OperatorRole role = role_of(op.schema(), op.hasTag(at::Tag::pointwise));
  const ProcessLock lock;
  return hook().roles.emplace(key, std::move(role)).first->second;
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
  const ProcessLock lock;
  for (const auto& listener : *hook().listeners) {
    if (!listener->is_resting()) return hook().listeners;
  }
  return nullptr;
}

inline std::unique_ptr<at::ObserverContext> on_event_start(const at::RecordFunction& record) {
  // An inspection that began before the hook was set has not switched the events off.
  if (is_inspecting()) return nullptr;
  const std::optional<BackwardCall> backward = backward_call(record);
  if (auto* outermost = static_cast<HookContext*>(running_operator());
      outermost != nullptr && !backward) {
    return outermost->watches_inner_operators() ? std::make_unique<InnerContext>(*outermost)
                                                : nullptr;
  }
  // While an operator runs, a pool's thread may be doing a part of it, on unfinished data.
  if (at::in_parallel_region() && hook().running > 0) return nullptr;
  std::shared_ptr<const Listeners> listeners = active_listeners();
  if (!listeners) return nullptr;

  const at::DisableRecordFunctionGuard no_recursion;
  if (backward) {
    auto context = std::make_unique<HookContext>(
        std::move(listeners), nullptr,
        [&](Listener& listener) { return listener.backward_node_starts(*backward); });
    const auto node = torch::autograd::get_current_node();
    // The engine looks for hooks after its own event has begun, and before the node's.
    if (node && record.scope() != at::RecordScope::BACKWARD_FUNCTION && context->watch(*node))
      GradientHook::add_once(*node);
    return context;
  }
  const auto name = record.operator_name();
  if (!name) return nullptr;
  const OperatorRole& role = role_for(*name);
  const OperatorCall call{name->name, role, top_of(arguments_of(record), role.parameters.size())};
  return std::make_unique<HookContext>(std::move(listeners), &role, [&](Listener& listener) {
    return listener.operator_starts(call);
  });
}

inline void on_event_end(const at::RecordFunction& record, at::ObserverContext* context) {
  if (context == nullptr) return;
  const at::DisableRecordFunctionGuard no_recursion;
  static_cast<EventContext*>(context)->finish(record);
}

/// `function` is the public one that the error names, where this LibTorch cannot be watched.
inline void start_listening(const char* function, std::shared_ptr<Listener> listener) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      kCanReadOperatorArguments, "lovely::", function,
      ": it must read the arguments of operators, but this LibTorch hides them");
  const ProcessLock lock;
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
  const ProcessLock lock;
  Listeners listeners = *hook().listeners;
  listeners.erase(std::remove(listeners.begin(), listeners.end(), listener), listeners.end());
  if (listeners.empty()) at::removeCallback(hook().handle);
  hook().listeners = std::make_shared<Listeners>(std::move(listeners));
}

LOVELY_END_DETAIL
