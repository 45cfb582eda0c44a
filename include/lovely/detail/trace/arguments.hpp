// Sorts the arguments and results of one call into what it reads and what it writes.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/hook/roles.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

class CallOperands {
 public:
  /// Notes the arguments, before the operator runs.
  CallOperands(const TraceState& state, const OperatorCall& call) : role_(call.role) {
    for (size_t i = 0; i < std::min(call.arguments.size(), role_.parameters.size()); ++i) {
      const OperatorRole::Parameter& parameter = role_.parameters[i];
      const c10::IValue& value = call.arguments[i];
      const Operand model{parameter.name, {}, {}, parameter.is_aligned, parameter.is_written};
      if (parameter.is_written) add_operands(outputs, model, value);
      if (parameter.is_read) add_operands(inputs, model, value);
      if (value.isDouble() && !is_finite(value.toDouble())) {
        inputs.push_back(
            {parameter.name, at::scalar_tensor(value.toDouble()), {}, false, false, true});
      }
      if (parameter.name == "non_blocking" && value.isBool()) is_non_blocking_ = value.toBool();
    }
    integer_inputs = take_integers(inputs);
    if (role_.can_update_sparsely) note_sparse_update();
    add_tangents(inputs);
    // Other inputs are read only if an output is bad; these will be gone by then.
    for (const Operand& output : outputs) memories_.insert(memory_of(output.tensor));
    for (Operand& input : inputs) {
      input.is_written |= memories_.count(memory_of(input.tensor)) > 0;
      if (input.is_written && has_inf(input.read_for_the_last_time(state)) && input.is_aligned)
        input.inf_places = inf_places_of(input.tensor);
    }
  }

  /// Completes the outputs, after the operator has run. A view of an argument holds nothing new.
  void add_results(c10::ArrayRef<c10::IValue> results) {
    Operands returned;
    for (size_t i = 0; i < results.size(); ++i) {
      if (i == role_.scratch_result) continue;
      add_operands(returned,
                   {results.size() > 1 ? "result[" + std::to_string(i) + ']' : "result", {}},
                   results[i]);
    }
    take_integers(outputs);
    take_integers(returned);
    add_tangents(outputs);
    add_tangents(returned);
    for (const Operands* arguments : {&inputs, &outputs}) {
      for (const Operand& argument : *arguments) memories_.insert(memory_of(argument.tensor));
    }
    for (Operand& result : returned) {
      if (memories_.count(memory_of(result.tensor)) == 0) outputs.push_back(std::move(result));
    }
    for (const Operand& output : outputs) memories_.insert(memory_of(output.tensor));
    if (is_still_copying()) outputs.clear();
  }

  /// After `add_results`, whether an argument or a result has this storage.
  bool has_storage(const c10::StorageImpl* storage) const { return memories_.count(storage) > 0; }

  /// The inputs that an output was computed from, all of them read.
  std::vector<Operand*> sources_of(const TraceState& state, const Operand& output) {
    if (by_item_.empty()) {
      for (Operand& input : inputs)
        by_item_[role_.is_foreach ? input.item : std::nullopt].push_back(&input);
    }
    std::vector<Operand*> sources = by_item_[std::nullopt];
    if (role_.is_foreach && output.item)
      sources.insert(sources.end(), by_item_[output.item].begin(), by_item_[output.item].end());
    for (Operand* source : sources) source->read(state);
    return sources;
  }

  /// The floating-point and complex ones.
  Operands inputs;
  Operands outputs;
  Operands integer_inputs;

 private:
  static Operands take_integers(Operands& operands) {
    Operands floats;
    Operands integers;
    for (Operand& operand : operands)
      (can_hold_nan(operand.tensor) ? floats : integers).push_back(std::move(operand));
    operands = std::move(floats);
    return integers;
  }

  /// An optimizer adds a few rows to a table of embeddings, which is far too large to read each
  /// time.
  void note_sparse_update() {
    if (inputs.size() != 2 || outputs.size() != 1 || !inputs[1].tensor.is_sparse()) return;
    inputs[0].rows = outputs[0].rows = inspect_all(
        {inputs[0].tensor, inputs[1].tensor}, kFactsOnly, [](const std::vector<Subject>& both) {
          const at::Tensor& update = both[1].tensor;
          const Facts& whole = both[0].facts;
          const bool is_few = both[1].facts.state == State::Readable && update.sparse_dim() > 0 &&
                              whole.kind == Kind::Dense && whole.shape == both[1].facts.shape &&
                              both[1].facts.nnz < whole.shape[0] / 2;
          return is_few ? coo_indices(update).select(0, 0) : at::Tensor();
        });
  }

  /// A copy from a device that does not block has not written the host's memory yet.
  bool is_still_copying() const {
    const auto is_on_device = [](const Operand& operand) { return !operand.tensor.is_cpu(); };
    return is_non_blocking_ && std::none_of(outputs.begin(), outputs.end(), is_on_device) &&
           (std::any_of(inputs.begin(), inputs.end(), is_on_device) ||
            std::any_of(integer_inputs.begin(), integer_inputs.end(), is_on_device));
  }

  const OperatorRole& role_;
  bool is_non_blocking_ = false;
  std::unordered_set<const void*> memories_;
  std::map<std::optional<size_t>, std::vector<Operand*>> by_item_;
};

LOVELY_END_DETAIL
