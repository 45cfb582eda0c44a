// What is known of one call of an operator, or one run of a backward node.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>
#include <c10/util/intrusive_ptr.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "lovely/detail/calls/roles.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/torchscript.hpp"
#include "lovely/detail/sites/stack.hpp"

namespace lovely::detail {

/// There is one for each overload and each kind of node, and it is never freed.
struct Operator {
  /// Such as "aten::sqrt" or "SqrtBackward0"; "" for the forward of a custom autograd function.
  std::string name;
  OperatorRole role;
  bool is_node = false;
  std::string overload = {};
};

enum class Phase : uint8_t {
  Forward,
  /// Inside a backward node.
  Backward,
  /// It writes a parameter, or works on gradients without building a graph, as an optimizer does.
  Update,
};

/// A RECORD_USER_SCOPE.
struct Scope : c10::intrusive_ptr_target {
  /// With the names of the scopes around it, joined by dots.
  std::string path;
  c10::intrusive_ptr<Scope> outer;
  /// The number of the next call when it was opened.
  uint64_t first_call = 0;
  std::atomic<bool> is_closed{false};
};

/// What a call is to one model. See model.hpp.
struct InModel {
  /// What its results are computed from.
  enum class Source : uint8_t {
    /// Nothing of the model's.
    Outside,
    /// The model's tensors alone.
    Weights,
    /// Those and an input.
    Activation,
  };
  static constexpr int32_t kNoModule = -1;

  uint32_t model = 0;
  int32_t module = kNoModule;
  /// Which run of the model it belongs to, from 1; 0 before the first.
  uint32_t pass = 0;
  /// It takes a tensor of that module. Otherwise it only came after one that did.
  bool is_exact = false;
  bool starts_pass = false;
  Source source = Source::Outside;
};

struct Call;
using CallRef = c10::intrusive_ptr<Call>;

/// It holds no tensor, and does not change once the listeners have it, so they may keep it.
struct Call : c10::intrusive_ptr_target {
  const Operator* op = nullptr;
  /// Calls are numbered as they start, over all threads.
  uint64_t number = 0;
  uint64_t thread = 0;
  Phase phase = Phase::Forward;
  /// Autograd records it for a backward pass.
  bool builds_graph = false;
  /// It ran under a NanTracer::Exempt.
  bool is_exempt = false;
  /// If it seems to run inside a custom autograd function, the sequence number of that one's node.
  std::optional<uint64_t> function;
  /// Null only for a custom function in which no operator ran.
  StackRef stack;
  c10::intrusive_ptr<ScriptStack> script;
  c10::intrusive_ptr<Scope> scope;
  /// For an operator of a backward pass, its node. For a node, the call that made it, if that is
  /// still known.
  CallRef parent;
  /// One for each model that a tracer was given.
  c10::SmallVector<InModel, 1> models;

  /// The backward node that it is, or runs in. Null outside a backward pass.
  const Call* node() const { return op->is_node ? this : parent.get(); }
  /// The forward call that it is the backward of, or null.
  const Call* forward() const { return node() != nullptr ? node()->parent.get() : nullptr; }
};

/// A tensor that a call takes or returns.
struct Operand {
  at::Tensor tensor;
  /// Which argument or result it is, and its index if that is a list.
  size_t position = 0;
  std::optional<size_t> item = std::nullopt;
  bool is_read = false;
  bool is_written = false;
  /// A result that lies in the memory of no argument.
  bool is_new = false;
  /// An argument in the memory of a leaf that requires a gradient.
  bool is_parameter = false;
  /// For an argument, the last call that wrote its memory, if one was seen.
  CallRef maker = {};
};

using Operands = c10::SmallVector<Operand, 4>;

/// A call of an operator, from its start to its end.
struct RunningCall {
  CallRef call;
  /// All the arguments, until the operator starts to run.
  c10::ArrayRef<const c10::IValue> values;
  /// The defined tensors among them.
  Operands arguments;

  // These are set at the end.
  Operands results;
  /// It has left nothing worth reading.
  bool threw = false;
  /// It is a collective, or a copy to the host that does not block.
  bool is_still_writing = false;
  /// The time on the host.
  double seconds = 0;

  const OperatorRole& role() const { return call->op->role; }

  /// As in "self", "tensors[2]", "result" or "result[1]".
  std::string name_of_argument(const Operand& operand) const {
    return role().parameters[operand.position].name + index_text(operand.item);
  }
  std::string name_of_result(const Operand& operand) const {
    return "result" + (role().result_count > 1 ? index_text(operand.position) : "") +
           index_text(operand.item);
  }

 private:
  static std::string index_text(std::optional<size_t> index) {
    return index ? '[' + std::to_string(*index) + ']' : "";
  }
};

/// A backward node that is about to run. Each has two events: its own, and one around it in which
/// the engine runs its hooks and adds up its gradients.
struct RunningNode {
  CallRef call;
  /// Null if the program has called the node by itself.
  const torch::autograd::Node* node = nullptr;
  bool is_engines_event = false;
  /// In the node's own event, the gradient of each result of the forward call.
  c10::ArrayRef<const c10::IValue> gradients = {};
};

}  // namespace lovely::detail
