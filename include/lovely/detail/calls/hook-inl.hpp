// Makes a Call of each of LibTorch's RecordFunction events, and passes it to the listeners. See
// Note [Parts].
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "lovely/detail/calls/contexts.hpp"
#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/classify/autograd_graph.hpp"
#include "lovely/detail/libtorch/backward_pass.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/torchscript.hpp"
#include "lovely/detail/process.hpp"

LOVELY_BEGIN_DETAIL

inline const Operator* interned(const Operator& op) {
  const ProcessLock lock;
  return &hook().operators.emplace(std::pair(op.name, op.overload), op).first->second;
}

/// Null if the event is not about an operator.
inline const Operator* operator_of(const at::RecordFunction& record, RunThread& thread) {
  const char* text = record.name();
  if (const auto known = thread.operators.find(text);
      known != thread.operators.end() && std::strcmp(known->second->name.c_str(), text) == 0)
    return known->second;
  const auto name = record.operator_name();
  if (!name) return nullptr;
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      name->name.c_str(), name->overload_name.c_str());
  return thread.operators[text] =
             interned({name->name, role_of(op.schema(), op.hasTag(at::Tag::pointwise)), false,
                       name->overload_name});
}

inline const Operator* node_named(std::string_view name, RunThread& thread) {
  if (const auto known = thread.nodes.find(name); known != thread.nodes.end()) return known->second;
  const Operator* op = interned({std::string(name), {}, !name.empty()});
  return thread.nodes[op->name] = op;
}

/// Null if all are resting.
inline std::shared_ptr<const Listeners> active_listeners(RunThread& thread) {
  std::shared_ptr<const Listeners> listeners = thread.listeners.lock();
  if (!listeners || thread.generation != hook().generation) {
    const std::shared_ptr<const Listeners> old = std::move(listeners);  // It outlives the lock.
    const ProcessLock lock;
    thread.listeners = listeners = hook().listeners;
    thread.generation = hook().generation;
    thread.has_missed_calls = true;
  }
  const auto is_resting = [](const auto& listener) { return listener->is_resting(); };
  if (!std::all_of(listeners->begin(), listeners->end(), is_resting)) return listeners;
  thread.has_missed_calls = true;
  return nullptr;
}

inline CallRef new_call(const Operator* op, const RunThread& thread) {
  CallRef call = c10::make_intrusive<Call>();
  call->op = op;
  call->number = hook().calls.fetch_add(1, std::memory_order_relaxed);
  call->thread = at::RecordFunction::currentThreadId();
  call->is_exempt = thread.exempt_scopes > 0;
  return call;
}

/// A custom autograd function makes its node before it runs, with no event. The first operator
/// inside it, which runs without gradients, shows where it is.
inline void note_custom_function(const Call& next, RunThread& thread) {
  const NodeNumber now = next_node_number();
  const bool has_missed_calls = std::exchange(thread.has_missed_calls, false);
  if (std::exchange(thread.sequence, now.sequence) == now.sequence || now.sequence == 0) return;
  if (has_missed_calls && maker_of_node({now.thread, now.sequence - 1})) return;
  thread.function_sequence = now.sequence;
  const CallRef function = new_call(node_named("", thread), thread);
  if (!c10::GradMode::is_enabled() && !has_missed_calls) {
    function->stack = next.stack;
    function->scope = next.scope;
    function->models = next.models;
  }
  hook().node_makers.add({now.thread, now.sequence - 1}, function);
}

inline std::unique_ptr<EventContext> start_operator(const at::RecordFunction& record,
                                                    RunThread& thread,
                                                    std::shared_ptr<const Listeners> listeners) {
  const Operator* op = operator_of(record, thread);
  if (op == nullptr) return nullptr;
  const CallRef call = new_call(op, thread);
  call->stack = thread.stacks.capture(op);
  if (const auto* node = static_cast<const NodeContext*>(thread.running_node)) {
    call->phase = Phase::Backward;
    call->parent = node->running().call;
  } else {
    call->script = current_script_stack();
    if (const ScriptStackSource python = hook().python_stack; python != nullptr && !call->script)
      call->script = python();
    call->scope = ScopeContext::innermost();
  }
  return std::make_unique<OperatorContext>(std::move(listeners), call, arguments_of(record), [&] {
    if (call->parent) return;
    note_custom_function(*call, thread);
    if (thread.function_sequence == thread.sequence && !c10::GradMode::is_enabled())
      call->function = thread.sequence - 1;
  });
}

inline std::unique_ptr<EventContext> start_node(const at::RecordFunction& record,
                                                std::string_view name, RunThread& thread,
                                                std::shared_ptr<const Listeners> listeners) {
  const auto node = torch::autograd::get_current_node();
  RunningNode running{{}, node.get(), record.scope() != at::RecordScope::BACKWARD_FUNCTION};
  const Operator* op = node_named(name, thread);
  const auto* outer = static_cast<const NodeContext*>(thread.running_node);
  if (!running.is_engines_event && outer != nullptr && outer->running().is_engines_event &&
      outer->running().node == running.node && outer->running().call->op == op) {
    running.call = outer->running().call;
    running.gradients = arguments_of(record);
    return std::make_unique<NodeContext>(std::move(listeners), std::move(running));
  }

  Call& call = *(running.call = new_call(op, thread));
  call.phase = Phase::Backward;
  call.stack = thread.stacks.capture(op);
  if (node) {
    call.parent = hook().node_makers.take({node->thread_id(), node->sequence_nr()},
                                          !keeps_graph_after_backward());
  }
  for (const auto& listener : *listeners) {
    if (listener->model() != nullptr)
      call.models.push_back(
          listener->model()->place_node(call, node ? leaf_of(*node) : at::Tensor()));
  }
  auto context = std::make_unique<NodeContext>(std::move(listeners), std::move(running));
  // The engine looks for hooks after its own event has begun, and before the node's.
  if (node && context->running().is_engines_event && context->watches_results())
    GradientHook::add_once(*node);
  return context;
}

inline std::unique_ptr<at::ObserverContext> on_event_start(const at::RecordFunction& record) {
  // An inspection that began before the hook was set has not switched the events off.
  if (is_inspecting()) return nullptr;
  if (record.scope() == at::RecordScope::USER_SCOPE)
    return std::make_unique<ScopeContext>(record.name());

  constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";
  const char* name = record.name();
  // The second letter spares the comparison for all of ATen.
  const bool has_prefix = name[0] == 'a' && name[1] == 'u' &&
                          std::strncmp(name, kEnginePrefix.data(), kEnginePrefix.size()) == 0;
  if (has_prefix) name += kEnginePrefix.size();
  const bool is_node = has_prefix || record.scope() == at::RecordScope::BACKWARD_FUNCTION;
  RunThread& thread = run_thread();
  if (auto* outermost = static_cast<OperatorContext*>(thread.running_operator);
      outermost != nullptr && !is_node) {
    return outermost->watches_inner_operators() ? std::make_unique<InnerContext>(*outermost)
                                                : nullptr;
  }
  // While an operator runs, a pool's thread may be doing a part of it, on unfinished data.
  if (hook().running > 0 && at::in_parallel_region()) return nullptr;
  std::shared_ptr<const Listeners> listeners = active_listeners(thread);
  if (!listeners) return nullptr;

  const InsideHook inside;
  return is_node ? start_node(record, name, thread, std::move(listeners))
                 : start_operator(record, thread, std::move(listeners));
}

inline void on_event_end(const at::RecordFunction& record, at::ObserverContext* context) {
  if (context == nullptr) return;
  const InsideHook inside;
  static_cast<EventContext*>(context)->finish(record);
}

LOVELY_PART_API void start_listening(const char* function, std::shared_ptr<Listener> listener) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      kCanReadOperatorArguments, "lovely::", function,
      ": it must read the arguments of operators, but this LibTorch hides them");
  RunThread& thread = run_thread();
  const ProcessLock lock;
  Listeners listeners = *hook().listeners;
  if (listeners.empty()) {
    hook().handle = at::addGlobalCallback(
        at::RecordFunctionCallback(on_event_start, on_event_end)
            .needsInputs(true)
            .needsOutputs(true)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                     at::RecordScope::USER_SCOPE}));
  }
  listeners.push_back(std::move(listener));
  thread.listeners = hook().listeners = std::make_shared<Listeners>(std::move(listeners));
  thread.generation = ++hook().generation;
  thread.sequence = at::sequence_number::peek();
  thread.has_missed_calls = false;
}

LOVELY_PART_API void abandon_running_operator() {
  const InsideHook inside;
  if (auto* context =
          static_cast<OperatorContext*>(std::exchange(run_thread().running_operator, nullptr)))
    context->abandon();
}

LOVELY_PART_API void take_python_stacks(ScriptStackSource source) { hook().python_stack = source; }

LOVELY_PART_API CallRef maker_of_node(NodeNumber node) {
  return hook().node_makers.take(node, false);
}

LOVELY_PART_API void stop_listening(const Listener* listener) {
  std::shared_ptr<const Listeners> old;  // The listener is destroyed after the lock is.
  {
    const ProcessLock lock;
    old = hook().listeners;
    Listeners listeners = *old;
    const auto is_it = [&](const auto& each) { return each.get() == listener; };
    listeners.erase(std::remove_if(listeners.begin(), listeners.end(), is_it), listeners.end());
    hook().listeners = std::make_shared<Listeners>(std::move(listeners));
    ++hook().generation;
    if (!hook().listeners->empty()) return;
    at::removeCallback(hook().handle);
  }
  // From now on operators write unseen.
  hook().makers.clear();
  hook().node_makers.clear();
}

LOVELY_END_DETAIL
