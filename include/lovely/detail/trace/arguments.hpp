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

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/calls/roles.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/trace/locate.hpp"
#include "lovely/detail/trace/operands.hpp"
#include "lovely/detail/trace/quick.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

class CallOperands {
 public:
  /// Notes the arguments before the operator runs, or afterwards with what it has `overwritten`.
  CallOperands(const TraceState& state, const RunningCall& running,
               const OverwrittenInputs& overwritten)
      : role_(running.role()) {
    for (const Operand& argument : running.arguments) {
      TracedTensor traced{running.name_of_argument(argument), argument.tensor, argument.item,
                          role_.parameters[argument.position].is_aligned, argument.is_written};
      traced.maker = argument.maker;
      if (argument.is_written) outputs.push_back(traced);
      traced.before = overwritten.before(argument);
      if (argument.is_read) inputs.push_back(std::move(traced));
    }
    for (size_t i = 0; i < running.values.size(); ++i) {
      const c10::IValue& value = running.values[i];
      if (value.isDouble() && !is_finite(value.toDouble()))
        inputs.push_back({role_.parameters[i].name,
                          at::scalar_tensor(value.toDouble()),
                          {},
                          false,
                          false,
                          true});
    }
    integer_inputs = take_integers(inputs);
    if (role_.can_update_sparsely) note_sparse_update();
    add_tangents(inputs);
    // Other inputs are read only if an output is bad; these will be gone by then.
    for (const TracedTensor& output : outputs) memories_.insert(memory_of(output.tensor));
    for (TracedTensor& input : inputs) {
      input.is_written |= memories_.count(memory_of(input.tensor)) > 0;
      if (input.is_written && has_inf(input.read_for_the_last_time(state)) && input.is_aligned)
        input.inf_places = inf_places_of(input.before.defined() ? input.before : input.tensor);
    }
  }

  /// Completes the outputs, after the operator has run. A view of an argument holds nothing new.
  void add_results(const RunningCall& running) {
    TracedTensors returned;
    for (const Operand& result : running.results) {
      if (result.position != role_.scratch_result)
        returned.push_back({running.name_of_result(result), result.tensor, result.item});
    }
    take_integers(outputs);
    take_integers(returned);
    add_tangents(outputs);
    add_tangents(returned);
    for (const TracedTensors* arguments : {&inputs, &outputs}) {
      for (const TracedTensor& argument : *arguments) memories_.insert(memory_of(argument.tensor));
    }
    for (TracedTensor& result : returned) {
      if (memories_.count(memory_of(result.tensor)) == 0) outputs.push_back(std::move(result));
    }
    for (const TracedTensor& output : outputs) memories_.insert(memory_of(output.tensor));
    if (running.is_still_writing) outputs.clear();
  }

  /// After `add_results`, whether an argument or a result has this storage.
  bool has_storage(const void* storage) const { return memories_.count(storage) > 0; }

  /// The inputs that an output was computed from, all of them read.
  std::vector<TracedTensor*> sources_of(const TraceState& state, const TracedTensor& output) {
    if (by_item_.empty()) {
      for (TracedTensor& input : inputs)
        by_item_[role_.is_foreach ? input.item : std::nullopt].push_back(&input);
    }
    std::vector<TracedTensor*> sources = by_item_[std::nullopt];
    if (role_.is_foreach && output.item)
      sources.insert(sources.end(), by_item_[output.item].begin(), by_item_[output.item].end());
    for (TracedTensor* source : sources) source->read(state);
    return sources;
  }

  /// The floating-point and complex ones.
  TracedTensors inputs;
  TracedTensors outputs;
  TracedTensors integer_inputs;

 private:
  static TracedTensors take_integers(TracedTensors& operands) {
    TracedTensors floats;
    TracedTensors integers;
    for (TracedTensor& operand : operands)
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

  const OperatorRole& role_;

  std::unordered_set<const void*> memories_;
  std::map<std::optional<size_t>, std::vector<TracedTensor*>> by_item_;
};

LOVELY_END_DETAIL
