// What the hook keeps from the start of an event to its end.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/listener.hpp"
#include "lovely/detail/calls/node_makers.hpp"
#include "lovely/detail/calls/operands.hpp"
#include "lovely/detail/calls/threads.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/thread_state.hpp"
#include "lovely/detail/process.hpp"

namespace lovely::detail {

/// LibTorch's callbacks are plain functions, so they find the record here.
struct Hook {
  /// The outermost operators that are running, on all threads, outside parallel regions.
  std::atomic<int> running{0};
  std::atomic<uint64_t> calls{0};
  /// It changes whenever `listeners` does.
  std::atomic<uint64_t> generation{1};
  Makers makers;
  NodeMakers node_makers;
  std::atomic<ScriptStackSource> python_stack{nullptr};

  // The rest needs a ProcessLock.

  /// Replaced as a whole, so that an event can keep the listeners that it started with.
  std::shared_ptr<const Listeners> listeners = std::make_shared<Listeners>();
  at::CallbackHandle handle = 0;
  /// By name and overload.
  std::map<std::pair<std::string, std::string>, Operator> operators;
};

LOVELY_SHARED Hook& hook() {
  static std::atomic<Hook*> slot{nullptr};
  return made_once(slot);
}

/// No listener hears of the operators that listeners run. `inspect` hides them from profilers too,
/// which costs too much to do for every event.
class InsideHook {
 public:
  InsideHook() = default;
  InsideHook(const InsideHook&) = delete;
  InsideHook& operator=(const InsideHook&) = delete;
  ~InsideHook() { is_inspecting() = was_inspecting_; }

 private:
  ErrnoGuard keep_errno_;

  bool was_inspecting_ = std::exchange(is_inspecting(), true);
};

class EventContext : public at::ObserverContext {
 public:
  virtual void finish(const at::RecordFunction& record) = 0;

 protected:
  bool is_unwinding() const { return std::uncaught_exceptions() != exceptions_; }

 private:
  int exceptions_ = std::uncaught_exceptions();
};

/// One outermost operator.
class OperatorContext final : public EventContext {
 public:
  /// It calls `when_placed()` once the call is complete, before any listener has it.
  template <class Then>
  OperatorContext(std::shared_ptr<const Listeners> listeners, CallRef call,
                  c10::ArrayRef<const c10::IValue> values, Then when_placed)
      : listeners_(std::move(listeners)) {
    if (!at::in_parallel_region()) counted_.emplace();
    running_.call = std::move(call);
    running_.values = top_of(values, running_.role().parameters.size());
    take_arguments(running_, hook().makers);
    for (const auto& listener : *listeners_) {
      if (listener->model() != nullptr && !listener->is_resting())
        running_.call->models.push_back(listener->model()->place_operator(running_));
    }
    when_placed();
    for (const auto& listener : *listeners_) {
      if (listener->is_resting()) continue;
      if (auto event = listener->operator_starts(running_)) events_.push_back(std::move(event));
    }
    running_.values = {};
    run_thread().running_operator = this;
    for (const auto& event : events_) {
      watches_inner_operators_ |= event->watches_inner_operators();
      if (event->wants_time()) start_ = std::chrono::steady_clock::now();
    }
  }

  void finish(const at::RecordFunction& record) override {
    if (start_)
      running_.seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - *start_).count();
    RunThread& thread = run_thread();
    if (thread.running_operator == this) thread.running_operator = nullptr;
    // The nodes that this call made have the sequence numbers that it used up.
    const NodeNumber next = next_node_number();
    thread.sequence = next.sequence;
    for (NodeNumber node = first_node_; node.thread == next.thread && node.sequence < next.sequence;
         ++node.sequence)
      hook().node_makers.add(node, running_.call);
    running_.threw = is_unwinding();
    if (!running_.threw) take_results(running_, record.outputs(), hook().makers);
    for (const auto& event : events_) event->finish(running_);
    counted_.reset();
  }

  void abandon() {
    running_.threw = true;
    for (const auto& event : std::exchange(events_, {})) event->finish(running_);
  }

  bool watches_inner_operators() const { return watches_inner_operators_; }

  void inner_operator_finished(const at::RecordFunction& record) {
    for (const auto& event : events_) {
      if (event->watches_inner_operators()) event->inner_operator_finished(record.outputs());
    }
  }

 private:
  /// It spans the listeners' work too, since the operators that they run may use the pool.
  struct Counted {
    Counted() { ++hook().running; }
    ~Counted() { --hook().running; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
  };

  std::shared_ptr<const Listeners> listeners_;
  RunningCall running_;
  c10::SmallVector<std::unique_ptr<OperatorEvent>, 2> events_;
  std::optional<Counted> counted_;
  NodeNumber first_node_ = next_node_number();
  std::optional<std::chrono::steady_clock::time_point> start_;
  bool watches_inner_operators_ = false;
};

/// An operator that another has called.
class InnerContext final : public EventContext {
 public:
  explicit InnerContext(OperatorContext& outermost) : outermost_(&outermost) {}

  /// An asynchronous operator can end on another thread, or after the one that called it.
  void finish(const at::RecordFunction& record) override {
    if (run_thread().running_operator == outermost_) outermost_->inner_operator_finished(record);
  }

 private:
  OperatorContext* outermost_;
};

/// Either event of a backward node.
class NodeContext final : public EventContext {
 public:
  NodeContext(std::shared_ptr<const Listeners> listeners, RunningNode running)
      : listeners_(std::move(listeners)), running_(std::move(running)) {
    for (const auto& listener : *listeners_) {
      if (listener->is_resting()) continue;
      if (auto event = listener->node_starts(running_)) events_.push_back(std::move(event));
    }
    // The operators of a backward node are outermost, even if an operator started the pass.
    outer_operator_ = std::exchange(run_thread().running_operator, nullptr);
    outer_node_ = std::exchange(run_thread().running_node, this);
  }

  const RunningNode& running() const { return running_; }

  void finish(const at::RecordFunction& /*record*/) override {
    run_thread().running_operator = outer_operator_;
    run_thread().running_node = outer_node_;
    for (const auto& event : events_) event->finish(is_unwinding());
  }

  bool watches_results() const {
    return std::any_of(events_.begin(), events_.end(),
                       [](const auto& event) { return event->watches_results(); });
  }

  void node_returned(const std::vector<at::Tensor>& results,
                     const std::vector<at::Tensor>& gradients) {
    for (const auto& event : events_) {
      if (event->watches_results()) event->node_returned(results, gradients);
    }
  }

 private:
  std::shared_ptr<const Listeners> listeners_;
  RunningNode running_;
  c10::SmallVector<std::unique_ptr<NodeEvent>, 2> events_;
  at::ObserverContext* outer_operator_ = nullptr;
  at::ObserverContext* outer_node_ = nullptr;
};

/// No event has the results of a node, but a hook on the node gets them. It stays there, since
/// another thread may be running the node, and does nothing once no listener watches.
class GradientHook final : public torch::autograd::FunctionPostHook {
 public:
  static void add_once(torch::autograd::Node& node) {
    const StripeLock lock(stripe_of(&node));
    for (const auto& hook : node.post_hooks()) {
      if (dynamic_cast<const GradientHook*>(hook.get()) != nullptr) return;
    }
    node.add_post_hook(std::make_unique<GradientHook>());
  }

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& results,
                                     const std::vector<at::Tensor>& gradients) override {
    const InsideHook inside;
    if (auto* context = static_cast<NodeContext*>(run_thread().running_node))
      context->node_returned(results, gradients);
    return results;
  }
};

/// A RECORD_USER_SCOPE.
class ScopeContext final : public EventContext {
 public:
  explicit ScopeContext(const std::string& name) {
    scope_->outer = innermost();
    scope_->path = scope_->outer ? scope_->outer->path + '.' + name : name;
    scope_->first_call = hook().calls;
    run_thread().scope = scope_;
  }

  /// Scopes need not end in order, nor on the thread that opened them.
  static const c10::intrusive_ptr<Scope>& innermost() {
    c10::intrusive_ptr<Scope>& scope = run_thread().scope;
    while (scope && scope->is_closed) scope = c10::intrusive_ptr<Scope>(scope->outer);
    return scope;
  }

  void finish(const at::RecordFunction& /*record*/) override { scope_->is_closed = true; }

 private:
  c10::intrusive_ptr<Scope> scope_ = c10::make_intrusive<Scope>();
};

}  // namespace lovely::detail
