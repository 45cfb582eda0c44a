// What a feature implements to follow the calls of the program.
#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/model.hpp"

namespace lovely::detail {

/// Lives from the start of an operator to its end, on that thread.
class OperatorEvent {
 public:
  virtual ~OperatorEvent() = default;
  virtual void finish(const RunningCall& running) = 0;

  /// Unless this is true, the call may not be timed.
  virtual bool wants_time() const { return false; }

  /// If this is true, `inner_operator_finished` is called for each operator that this one calls.
  virtual bool watches_inner_operators() const { return false; }
  virtual void inner_operator_finished(c10::ArrayRef<c10::IValue> /*results*/) {}
};

/// The same for a backward node.
class NodeEvent {
 public:
  virtual ~NodeEvent() = default;
  virtual void finish(bool threw) = 0;

  /// The engine's event is asked this. If it is true, `node_returned` is called with the gradients
  /// that the node has returned, and those that it was given.
  virtual bool watches_results() const { return false; }
  virtual void node_returned(const std::vector<at::Tensor>& /*results*/,
                             const std::vector<at::Tensor>& /*gradients*/) {}
};

/// Its functions are called on any thread, and may return null to skip an event. The operators that
/// they call themselves raise no events.
class Listener {
 public:
  /// With a model, each call knows its module and its pass in that model.
  explicit Listener(std::shared_ptr<Model> model = nullptr) : model_(std::move(model)) {}
  virtual ~Listener() = default;

  /// May be null.
  Model* model() const { return model_.get(); }

  /// While this is true, the listener gets no events.
  virtual bool is_resting() const { return false; }

  /// Only for the outermost operator, the one that the program called.
  virtual std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) = 0;

  virtual std::unique_ptr<NodeEvent> node_starts(const RunningNode& /*running*/) { return nullptr; }

 private:
  std::shared_ptr<Model> model_;
};

}  // namespace lovely::detail
