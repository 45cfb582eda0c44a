// What the tracer does around each operator.
#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/matcher.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/locks.hpp"

LOVELY_BEGIN_DETAIL

class DivergenceListener final : public Listener {
 public:
  explicit DivergenceListener(Expectation expectation) : expectation_(std::move(expectation)) {
    // The inputs come last, since the program is meant to use those even if a layer repeats one.
    for (const bool is_input : {false, true}) {
      for (const Reference& reference : expectation_.references) {
        if (reference.is_input() == is_input)
          flow_.mark_as_reference(Measured(reference.values), !is_input);
      }
    }
  }

  const Expectation& expectation() const { return expectation_; }
  Record record() const {
    const TracerLock lock(&record_);
    return record_;
  }

  bool is_resting() const override { return is_full_; }
  std::unique_ptr<OperatorEvent> operator_starts(const RunningCall& running) override {
    if (running.role().is_collective) return nullptr;
    return std::make_unique<Event>(*this, running);
  }

 private:
  class Event final : public OperatorEvent {
   public:
    Event(DivergenceListener& listener, const RunningCall& running) : listener_(listener) {
      const std::string& op = running.call->op->name;
      const bool takes_a_part = op == "aten::select" || op == "aten::slice" || op == "aten::narrow";
      for (const Operand& argument : running.arguments) {
        if (argument.is_read && !running.role().allocates)
          arguments_.push_back(listener.argument(argument.tensor, takes_a_part));
      }
    }

    void finish(const RunningCall& running) override {
      if (running.threw) return;
      std::vector<at::Tensor> outputs;
      for (const Operand& argument : running.arguments) {
        // The running statistics of a norm are not what it is called for.
        if (argument.is_written && running.name_of_argument(argument).rfind("running_", 0) != 0)
          outputs.push_back(argument.tensor);
      }
      const size_t written = outputs.size();
      for (const Operand& result : running.results) {
        if (written == 0) outputs.push_back(result.tensor);
      }
      listener_.finished(running.call, std::move(arguments_), outputs, written);
    }

   private:
    DivergenceListener& listener_;
    std::vector<size_t> arguments_;
  };

  /// An argument that is new is read now, before the operator can change it.
  size_t argument(const at::Tensor& t, bool takes_a_part) {
    const Measured place(t);
    const auto [index, is_new] = [&] {
      const TracerLock lock(&record_);
      return flow_.argument(place, takes_a_part);
    }();
    if (is_new) matcher_.examine(t, index);
    return index;
  }

  void finished(const CallRef& call, std::vector<size_t> arguments,
                const std::vector<at::Tensor>& outputs, size_t written) {
    const std::vector<Measured> places(outputs.begin(), outputs.end());
    size_t first = 0;
    {
      const TracerLock lock(&record_);
      is_full_ = record_.is_full =
          std::max(record_.outputs.size(), record_.calls.size() + allocations_) >= kMostOutputs;
      if (call->op->role.allocates) {
        ++allocations_;
        for (const Measured& place : places) flow_.allocated(place);
        return;
      }
      first = flow_.call(call, std::move(arguments), places, written);
    }
    for (size_t i = 0; i < outputs.size(); ++i) matcher_.examine(outputs[i], first + i);
  }

  const Expectation expectation_;
  std::atomic<bool> is_full_{false};
  // These three need a TracerLock.
  Record record_;
  Flow flow_{record_};
  size_t allocations_ = 0;
  Matcher matcher_{expectation_, record_};
};

LOVELY_END_DETAIL
