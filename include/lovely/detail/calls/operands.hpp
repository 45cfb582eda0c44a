// Takes the tensors out of a call's arguments and results, and follows which call made each.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstddef>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

namespace lovely::detail {

struct Written {
  CallRef maker;
  bool is_parameter = false;
};
using Makers = StorageMap<Written>;

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// A call from TorchScript comes with the interpreter's whole stack, of which only the top is its
/// own.
template <class Value>
c10::ArrayRef<Value> top_of(c10::ArrayRef<Value> stack, size_t count) {
  return stack.size() > count ? c10::ArrayRef<Value>(stack.end() - count, count) : stack;
}

/// Calls `add(operand)` for each defined tensor in the values, and in their lists.
template <class Values, class Add>
void for_each_operand(const Values& values, Add add) {
  for (size_t position = 0; position < values.size(); ++position) {
    const c10::IValue& value = values[position];
    if (value.isTensor() && value.toTensor().defined()) add(Operand{value.toTensor(), position});
    if (!value.isList()) continue;
    size_t index = 0;
    for (const c10::IValue& item : value.toListRef()) {
      if (item.isTensor() && item.toTensor().defined())
        add(Operand{item.toTensor(), position, index});
      ++index;
    }
  }
}

/// Whether it spreads one tensor over a larger one, as a layer does, and an optimizer does not.
inline bool broadcasts(const RunningCall& running) {
  int64_t size = 0;
  for (const Operand& operand : running.arguments) {
    const c10::TensorImpl& impl = impl_of(operand.tensor);
    if (running.role().is_foreach || !running.role().parameters[operand.position].is_aligned ||
        impl.has_symbolic_sizes_strides() || impl.numel() <= 1)
      continue;
    if (size > 0 && size != impl.numel()) return true;
    size = impl.numel();
  }
  return false;
}

/// Fills in the arguments, and what they tell of the call.
inline void take_arguments(RunningCall& running, Makers& makers) {
  const OperatorRole& role = running.role();
  bool requires_grad = false;
  bool writes_parameter = false;
  bool takes_gradient = false;
  for_each_operand(running.values, [&](Operand operand) {
    const at::Tensor& t = operand.tensor;
    operand.is_read = role.parameters[operand.position].is_read;
    operand.is_written = role.parameters[operand.position].is_written;
    const auto read = [&](const Written& written) {
      operand.maker = written.maker;
      operand.is_parameter = written.is_parameter;
    };
    const bool wants_gradient = t.requires_grad();
    if (wants_gradient && stored_node_of(t) == nullptr && !t.is_view()) {
      makers.update(t, [&](Written& written) {
        written.is_parameter = true;
        read(written);
      });
    } else {
      makers.visit(memory_of(t), read);
    }
    requires_grad |= wants_gradient && (operand.is_read || operand.is_written);
    writes_parameter |= operand.is_written && operand.is_parameter && !role.changes_only_metadata;
    takes_gradient |=
        !operand.is_parameter && operand.maker && operand.maker->phase != Phase::Forward;
    running.arguments.push_back(std::move(operand));
  });
  Call& call = *running.call;
  call.builds_graph = requires_grad && c10::GradMode::is_enabled();
  if (call.phase == Phase::Forward && !call.builds_graph &&
      (writes_parameter || (takes_gradient && role.is_simple && !broadcasts(running))))
    call.phase = Phase::Update;

  const bool is_non_blocking = role.non_blocking && *role.non_blocking < running.values.size() &&
                               running.values[*role.non_blocking].isBool() &&
                               running.values[*role.non_blocking].toBool();
  const auto is_on_device = [](const Operand& operand) { return !operand.tensor.is_cpu(); };
  running.is_still_writing =
      role.is_collective || (is_non_blocking && std::any_of(running.arguments.begin(),
                                                            running.arguments.end(), is_on_device));
}

/// Fills in the results, and makes the call the maker of all that it has written.
inline void take_results(RunningCall& running, c10::ArrayRef<c10::IValue> values, Makers& makers) {
  const auto note_written = [&](const at::Tensor& t) {
    makers.update(t, [&](Written& written) { written.maker = running.call; });
  };
  c10::SmallVector<const void*, 8> given;
  for (const Operand& argument : running.arguments) {
    given.push_back(memory_of(argument.tensor));
    if (argument.is_written && !running.role().changes_only_metadata) note_written(argument.tensor);
  }
  std::sort(given.begin(), given.end());
  for_each_operand(top_of(values, running.role().result_count), [&](Operand result) {
    result.is_new = !std::binary_search(given.begin(), given.end(), memory_of(result.tensor));
    if (result.is_new) note_written(result.tensor);
    // Only a copy to the host can be read too early, since a device keeps its work in order.
    if (!result.tensor.is_cpu() && !running.role().is_collective) running.is_still_writing = false;
    running.results.push_back(std::move(result));
  });
}

LOVELY_END_DETAIL
