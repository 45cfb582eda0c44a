// What the NaN tracer does around each operator and each backward node.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/hook/hook.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/trace/call.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_exempt(const TraceState& state, const std::string& name) {
  const auto& names = state.options.exempt;
  const auto covers = [&](const std::string& given) {
    return name == given || name == given + '_' || name == "aten::" + given ||
           name == "aten::" + given + '_';
  };
  return trace_thread().exempt_scopes > 0 || std::any_of(names.begin(), names.end(), covers);
}

class OperatorEvent final : public HookEvent {
 public:
  OperatorEvent(TraceState& state, const OperatorCall& call)
      : state_(state), origin_{call.name, is_exempt(state, call.name)} {
    if (call.role.is_collective) {
      state.saw_collective = true;
      return;
    }
    const BackwardFrame* frame = trace_thread().frame;
    if (origin_.exempt || (frame != nullptr && frame->origin.exempt) || call.role.allocates) return;
    judge_.emplace(state, call);
  }

  bool watches_inner_operators() const override { return judge_ && judge_->may_save_tensors(); }
  void inner_operator_finished(c10::ArrayRef<c10::IValue> results) override {
    judge_->note_intermediates(results);
  }

  void finish(c10::ArrayRef<c10::IValue> results, bool threw) override {
    record_origins();
    if (judge_ && !threw) judge_->finish(results, trace_thread().frame);
  }

 private:
  /// The nodes that this call made have the sequence numbers that it used up.
  void record_origins() {
    constexpr size_t kMostRemembered = 1 << 17;
    const uint64_t next = next_node_number().sequence;
    if (next == first_node_.sequence) return;
    const ProcessLock lock;
    auto& origins = state_.origins[first_node_.thread];
    for (uint64_t number = first_node_.sequence; number < next; ++number) origins[number] = origin_;
    while (origins.size() > kMostRemembered) origins.erase(origins.begin());
  }

  TraceState& state_;
  NodeOrigin origin_;
  NodeNumber first_node_ = next_node_number();
  std::optional<CallJudge> judge_;
};

class BackwardEvent final : public HookEvent {
 public:
  BackwardEvent(TraceState& state, const BackwardCall& call)
      : state_(state), outer_(trace_thread()) {
    frame_.node = call.name;
    if (call.number) {
      const ProcessLock lock;
      const auto& origins = state_.origins[call.number->thread];
      const auto found = origins.find(call.number->sequence);
      if (found != origins.end()) frame_.origin = found->second;
    }
    frame_.origin.exempt |= is_exempt(state, frame_.node);
    trace_thread().frame = &frame_;
  }

  /// See Note [Suspects].
  void finish(c10::ArrayRef<c10::IValue> /*results*/, bool /*threw*/) override {
    trace_thread() = outer_;
    if (!frame_.suspect) return;
    std::vector<at::Tensor>& held = frame_.bad_tensors;
    std::sort(held.begin(), held.end(),
              [](const at::Tensor& a, const at::Tensor& b) { return &impl_of(a) < &impl_of(b); });
    held.erase(std::unique(held.begin(), held.end(),
                           [](const auto& a, const auto& b) { return a.is_same(b); }),
               held.end());
    for (const at::Tensor& t : held) {
      if (!is_held_elsewhere(t)) continue;
      const Summary now = quick_summary(state_, t);
      if (frame_.suspect->is_inf ? has_nan_or_inf(now) : has_nan(now)) {
        return publish(state_, *frame_.suspect);
      }
    }
  }

 private:
  /// Whether anything but this one handle still reaches the tensor's memory.
  static bool is_held_elsewhere(const at::Tensor& t) {
    c10::StorageImpl* storage = storage_of(t);
    return t.use_count() > 1 ||
           (storage != nullptr && c10::raw::intrusive_ptr::use_count(storage) > 1);
  }

  TraceState& state_;
  TraceThread outer_;
  BackwardFrame frame_;
};

class NanListener final : public Listener {
 public:
  explicit NanListener(std::shared_ptr<TraceState> state) : state_(std::move(state)) {}

  bool is_resting() const override { return state_->done; }

  std::unique_ptr<HookEvent> operator_starts(const OperatorCall& call) override {
    return std::make_unique<OperatorEvent>(*state_, call);
  }

  std::unique_ptr<HookEvent> backward_node_starts(const BackwardCall& call) override {
    return std::make_unique<BackwardEvent>(*state_, call);
  }

 private:
  std::shared_ptr<TraceState> state_;
};

LOVELY_END_DETAIL
