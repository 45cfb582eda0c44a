// Follows LibTorch's RecordFunction events, which come for operators and backward nodes alike.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <memory>
#include <string>

#include "lovely/detail/trace/call.hpp"
#include "lovely/detail/trace/roles.hpp"

// Without NDEBUG, RecordFunction::inputs() checks a flag that a release LibTorch never sets. An
// explicit instantiation may name the private member; each file needs its own.
namespace lovely::detail {
namespace {  // NOLINT

using RecordInputs = c10::ArrayRef<const c10::IValue> at::RecordFunction::*;
constexpr RecordInputs record_inputs(struct RecordInputsTag* tag = nullptr);
template <RecordInputs kMember>
struct RecordInputsExposer {
  friend constexpr RecordInputs record_inputs(RecordInputsTag* /*tag*/) { return kMember; }
};
template struct RecordInputsExposer<&at::RecordFunction::inputs_>;

}  // namespace
}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// Lives from an event's start to its end, and keeps the tracer's state alive that long.
class TracedEvent : public at::ObserverContext {
 public:
  explicit TracedEvent(std::shared_ptr<TraceState> state) : state_(std::move(state)) {}
  virtual void end(const at::RecordFunction& /*record*/) {}

 protected:
  bool is_exempt(const std::string& name) const {
    const auto& names = state_->options.exempt;
    const auto covers = [&](const std::string& it) {
      return name == it || name == it + '_' || name == "aten::" + it || name == "aten::" + it + '_';
    };
    return trace_thread().exempt_scopes > 0 || std::any_of(names.begin(), names.end(), covers);
  }

  std::shared_ptr<TraceState> state_;  // NOLINT(readability-identifier-naming)
};

class OperatorEvent final : public TracedEvent {
 public:
  OperatorEvent(std::shared_ptr<TraceState> state, const at::RecordFunction& record,
                const c10::OperatorName& name)
      : TracedEvent(std::move(state)), origin_{name.name, is_exempt(name.name)} {
    const BackwardFrame* frame = trace_thread().frame;
    if (!origin_.exempt && (frame == nullptr || !frame->origin.exempt)) {
      const OperatorRole& role = role_for(record, name);
      constexpr RecordInputs kInputs = record_inputs();
      if (!role.allocates) judge_.emplace(*state_, role, name.name, record.*kInputs);
    }
    ++trace_thread().depth;
  }

  void end(const at::RecordFunction& record) override {
    --trace_thread().depth;
    record_origins();
    if (judge_ && std::uncaught_exceptions() == exceptions_)
      judge_->finish(record.outputs(), trace_thread().frame);
  }

 private:
  const OperatorRole& role_for(const at::RecordFunction& record, const c10::OperatorName& name) {
    const std::lock_guard<std::mutex> lock(state_->mutex);
    const auto [entry, is_new] = state_->roles.try_emplace({name.name, name.overload_name});
    if (is_new) entry->second = role_of(record.operator_schema().value());
    return entry->second;
  }

  /// The nodes that this call made have the sequence numbers that it used up.
  void record_origins() {
    constexpr size_t kMostRemembered = 1 << 17;
    const uint64_t next = at::sequence_number::peek();
    if (next == first_node_) return;
    const std::lock_guard<std::mutex> lock(state_->mutex);
    auto& origins = state_->origins[at::RecordFunction::currentThreadId()];
    for (uint64_t number = first_node_; number < next; ++number) origins[number] = origin_;
    while (origins.size() > kMostRemembered) origins.erase(origins.begin());
  }

  NodeOrigin origin_;
  uint64_t first_node_ = at::sequence_number::peek();
  int exceptions_ = std::uncaught_exceptions();
  std::optional<CallJudge> judge_;
};

/// Around each node, the engine runs its hooks and adds up its gradients.
inline constexpr std::string_view kEngineEvent = "autograd::engine::evaluate_function: ";

inline bool is_engine_event(const at::RecordFunction& record) {
  return std::string_view(record.name()).substr(0, kEngineEvent.size()) == kEngineEvent;
}

class BackwardEvent final : public TracedEvent {
 public:
  BackwardEvent(std::shared_ptr<TraceState> state, const at::RecordFunction& record)
      : TracedEvent(std::move(state)), outer_(trace_thread()) {
    const std::string_view name = record.name();
    frame_.node = name.substr(is_engine_event(record) ? kEngineEvent.size() : 0);
    if (const auto node = torch::autograd::get_current_node()) {
      const std::lock_guard<std::mutex> lock(state_->mutex);
      const auto& origins = state_->origins[node->thread_id()];
      const auto found = origins.find(node->sequence_nr());
      if (found != origins.end()) frame_.origin = found->second;
    }
    frame_.origin.exempt |= is_exempt(frame_.node);
    trace_thread().frame = &frame_;
    trace_thread().depth = 0;
  }

  /// See Note [Suspects].
  void end(const at::RecordFunction& /*record*/) override {
    trace_thread() = outer_;
    if (!frame_.suspect) return;
    std::vector<at::Tensor>& held = frame_.bad_tensors;
    const auto by_address = [](const at::Tensor& a, const at::Tensor& b) {
      return a.unsafeGetTensorImpl() < b.unsafeGetTensorImpl();
    };
    std::sort(held.begin(), held.end(), by_address);
    held.erase(std::unique(held.begin(), held.end(),
                           [](const auto& a, const auto& b) { return a.is_same(b); }),
               held.end());
    for (const at::Tensor& t : held) {
      if (t.use_count() == 1 && t.unsafeGetTensorImpl()->unsafe_storage().use_count() <= 1)
        continue;
      const Summary now = quick_summary(*state_, t);
      if (has_nan(now) || (frame_.suspect->is_inf && has_inf(now)))
        return publish(*state_, *frame_.suspect);
    }
  }

 private:
  TraceThread outer_;
  BackwardFrame frame_;
};

inline std::unique_ptr<at::ObserverContext> on_event_start(const at::RecordFunction& record) {
  const bool backward =
      record.scope() == at::RecordScope::BACKWARD_FUNCTION || is_engine_event(record);
  if (is_inspecting()) return nullptr;  // It may have begun before the tracer did.
  // A pool's thread works for an operator that is judged on its own thread.
  if ((!backward && trace_thread().depth > 0) || at::in_parallel_region()) return nullptr;
  std::shared_ptr<TraceState> state = [] {
    const std::lock_guard<std::mutex> lock(live_tracer().mutex);
    return live_tracer().state;
  }();
  if (!state || state->done) return nullptr;
  const at::DisableRecordFunctionGuard no_recursion;
  if (backward) return std::make_unique<BackwardEvent>(std::move(state), record);
  const auto name = record.operator_name();
  return name ? std::make_unique<OperatorEvent>(std::move(state), record, *name) : nullptr;
}

inline void on_event_end(const at::RecordFunction& record, at::ObserverContext* event) {
  if (event == nullptr) return;
  const at::DisableRecordFunctionGuard no_recursion;
  static_cast<TracedEvent*>(event)->end(record);
}

inline void start_tracing(const std::shared_ptr<TraceState>& state) {
  LiveTracer& live = live_tracer();
  const std::lock_guard<std::mutex> lock(live.mutex);
  TORCH_CHECK(!live.state, "lovely::NanTracer: only one may be alive at a time, but another is");
  state->handle = at::addGlobalCallback(
      at::RecordFunctionCallback(on_event_start, on_event_end)
          .needsInputs(true)
          .needsOutputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  live.state = state;
}

inline void stop_tracing() {
  LiveTracer& live = live_tracer();
  const std::lock_guard<std::mutex> lock(live.mutex);
  live.state->done = true;
  at::removeCallback(std::exchange(live.state, nullptr)->handle);
}

LOVELY_END_DETAIL
