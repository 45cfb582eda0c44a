// Note [Custom functions]
// A custom autograd function can write through a pointer, which raises no event. So its gradients
// are read when its node returns them, and its result when an operator takes it.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/classify/custom_nodes.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/trace/findings.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

/// A finding against `call` if `output` has a NaN, or an Inf where those count.
inline std::optional<DraftFinding> finding_in(TraceState& state, DraftCall call,
                                              TracedTensor output, bool counts_inf) {
  const Summary& summary = output.read(state);
  if (summary.state == State::Unreadable) count_unread(state, call.op, summary);
  const bool is_inf = !has_nan(summary);
  if (is_inf && !(counts_inf && has_inf(summary))) return std::nullopt;
  call.outputs.push_back({output.name, summary_in_operator(output.tensor, state.printing, true)});
  DraftFinding finding =
      new_finding(state, std::move(call), output.name,
                  first_bad_index(output.tensor, is_inf ? std::vector{Bad::PosInf, Bad::NegInf}
                                                        : std::vector{Bad::Nan}));
  finding.is_inf = is_inf;
  return finding;
}

/// Adds the inputs to a finding about a custom function, which is innocent if it was given a NaN.
/// Returns false if an Inf only passed through.
inline bool add_inputs(TraceState& state, DraftFinding& finding, const std::string& name,
                       const std::vector<at::Tensor>& inputs) {
  bool was_given = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    const Summary summary = summary_in_operator(inputs[i], state.printing, true);
    finding.call.inputs.push_back({name + '[' + std::to_string(i) + ']', summary});
    // The function may have written to an input that was clean.
    was_given |= finding.is_inf ? has_inf(summary)
                                : has_nan(summary) && (finding.call.backward_node.empty() ||
                                                       !state.clean.find(inputs[i]));
    finding.is_borrowed |= has_nan(summary) && is_borrowed(inputs[i]);
  }
  if (was_given) finding.unknown_origin = blind_spot(state);
  finding.from_outside = was_given && finding.unknown_origin.empty();
  return !(was_given && finding.is_inf);
}

/// Null if it is not known.
inline CallRef maker_of(const AutogradNode& node) {
  return maker_of_node({node.thread_id(), node.sequence_nr()});
}

/// The finding against the custom function that returned `t`, if one did and `t` has a NaN.
inline std::optional<DraftFinding> custom_forward_finding(TraceState& state, const at::Tensor& t) {
  const AutogradNode* node = can_hold_nan(t) ? custom_maker_of(t) : nullptr;
  if (node == nullptr) return std::nullopt;
  const std::string name = custom_function_name(node->name());
  const CallRef function = maker_of(*node);
  if (is_exempt(state, name) || is_exempt(state, node->name()) || was_exempt(state, function.get()))
    return std::nullopt;
  // Its other inputs are not known, so an Inf may have been in one of those.
  std::optional<DraftFinding> finding =
      finding_in(state, {{name, {}, {}, {}, {}, true}, function}, {"result", t}, false);
  if (!finding) return std::nullopt;
  add_inputs(state, *finding, "leaf", leaf_inputs_of(*node));
  const std::vector<const AutogradNode*> makers = next_nodes(*node);
  const auto may_have_given_it = [&](const AutogradNode* maker) {
    const CallRef call = maker_of(*maker);
    if (!call || was_exempt(state, call.get())) return static_cast<bool>(call);
    const TracerLock lock(&state);
    return std::count(state.passed_nan_on.begin(), state.passed_nan_on.end(), call->number) > 0;
  };
  finding->from_outside |= finding->unknown_origin.empty() &&
                           std::any_of(makers.begin(), makers.end(), may_have_given_it);
  return finding;
}

/// When the node of a custom function has returned.
inline void judge_custom_backward(TraceState& state, const BackwardFrame& frame,
                                  const std::vector<at::Tensor>& results,
                                  const std::vector<at::Tensor>& gradients) {
  if (frame.is_exempt) return;
  const std::string& node = frame.node->op->name;
  const DraftCall call{{custom_function_name(node), node, {}, {}, {}, true}, frame.node};
  for (size_t i = 0; i < results.size(); ++i) {
    if (!can_hold_nan(results[i]) || i >= frame.is_wanted.size() || !frame.is_wanted[i]) continue;
    std::optional<DraftFinding> finding = finding_in(
        state, call, {"grad_input[" + std::to_string(i) + ']', results[i]}, state.options.inf);
    if (finding && add_inputs(state, *finding, "grad_output", gradients))
      return publish(state, *finding);
  }
}

/// Whether the custom function that is running on this thread has allocated `t`.
inline bool is_of_running_function(TraceState& state, const at::Tensor& t) {
  const NodeNumber now = next_node_number();
  if (c10::GradMode::is_enabled() || run_thread().function_sequence != now.sequence) return false;
  const auto entry = state.clean.find(t);
  return entry && entry->made.thread == now.thread && entry->made.sequence == now.sequence;
}

/// A custom function has no name until it has returned, so a finding inside one waits for that.
/// It then becomes one against the function, or else stands as it is.
inline void settle_waiting(TraceState& state) {
  if (!state.is_waiting) return;
  std::optional<Waiting> waiting;
  {
    const TracerLock lock(&state);
    waiting.swap(state.waiting);
    state.is_waiting = false;
  }
  if (!waiting) return;
  for (const WeakTensor& weak : waiting->outputs) {
    if (const auto finding = custom_forward_finding(state, tensor_behind(weak)))
      return publish(state, *finding);
  }
  publish(state, waiting->finding);
}

LOVELY_END_DETAIL
