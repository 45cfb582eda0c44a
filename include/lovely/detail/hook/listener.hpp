// What a feature implements to watch the operators of the program.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/hook/roles.hpp"
#include "lovely/detail/libtorch/internals.hpp"

namespace lovely::detail {

/// Valid until the operator starts to run.
struct OperatorCall {
  /// Such as "aten::sqrt".
  const std::string& name;
  const OperatorRole& role;
  c10::ArrayRef<const c10::IValue> arguments;
};

/// Autograd numbers its nodes on each thread in the order in which forward operators make them.
struct NodeNumber {
  uint64_t thread;
  uint64_t sequence;
};

/// A backward node that is about to run.
struct BackwardCall {
  /// Such as "SqrtBackward0".
  std::string_view name;
  std::optional<NodeNumber> number;
};

/// Lives from the start of an operator or a backward node to its end, on that thread.
class HookEvent {
 public:
  virtual ~HookEvent() = default;

  /// A backward node has no results. If `threw`, the operator has left nothing worth reading.
  virtual void finish(c10::ArrayRef<c10::IValue> results, bool threw) = 0;

  /// If this is true, `inner_operator_finished` is called for each operator that this one calls.
  virtual bool watches_inner_operators() const { return false; }
  virtual void inner_operator_finished(c10::ArrayRef<c10::IValue> /*results*/) {}

  /// The engine's event around a node is asked this. If it is true, `node_returned` is called with
  /// the gradients that the node has returned, and those that it was given.
  virtual bool watches_gradients(const torch::autograd::Node& /*node*/) { return false; }
  virtual void node_returned(const std::vector<at::Tensor>& /*results*/,
                             const std::vector<at::Tensor>& /*gradients*/) {}
};

/// Its functions are called on any thread, and may return null to skip an event. The operators that
/// they call themselves raise no events.
class Listener {
 public:
  virtual ~Listener() = default;

  /// While this is true, the listener gets no events.
  virtual bool is_resting() const = 0;

  /// Only for the outermost operator, the one that the program called.
  virtual std::unique_ptr<HookEvent> operator_starts(const OperatorCall& call) = 0;

  virtual std::unique_ptr<HookEvent> backward_node_starts(const BackwardCall& call) = 0;
};

}  // namespace lovely::detail
