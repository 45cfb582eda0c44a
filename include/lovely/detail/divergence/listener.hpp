// What the tracer does around each operator.
#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/divergence/matcher.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/hook/listener.hpp"
#include "lovely/detail/process.hpp"

LOVELY_BEGIN_DETAIL

class DivergenceListener final : public Listener {
 public:
  explicit DivergenceListener(Expectation expectation) : expectation_(std::move(expectation)) {
    // The inputs come last, since the program is meant to use those even if a layer repeats one.
    for (const bool is_input : {false, true}) {
      for (const Reference& reference : expectation_.references) {
        if (reference.is_input() == is_input)
          flow_.mark_as_reference(Whereabouts(reference.values), !is_input);
      }
    }
  }

  const Expectation& expectation() const { return expectation_; }
  Record record() const {
    const ProcessLock lock;
    return record_;
  }

  bool is_resting() const override { return is_full_; }
  std::unique_ptr<HookEvent> backward_node_starts(const BackwardCall& /*call*/) override {
    return nullptr;
  }
  std::unique_ptr<HookEvent> operator_starts(const OperatorCall& call) override {
    if (call.role.is_collective) return nullptr;
    return std::make_unique<Event>(*this, call);
  }

 private:
  class Event final : public HookEvent {
   public:
    Event(DivergenceListener& listener, const OperatorCall& call)
        : listener_(listener), op_(call.name), role_(call.role) {
      std::vector<at::Tensor> read;
      for (size_t i = 0; i < std::min(call.arguments.size(), role_.parameters.size()); ++i) {
        if (role_.parameters[i].is_read && !role_.allocates) add_tensors(read, call.arguments[i]);
        // The running statistics of a norm are not what it is called for.
        if (role_.parameters[i].is_written && role_.parameters[i].name.rfind("running_", 0) != 0)
          add_tensors(outputs_, call.arguments[i]);
      }
      const bool takes_a_part =
          op_ == "aten::select" || op_ == "aten::slice" || op_ == "aten::narrow";
      for (const at::Tensor& t : read) arguments_.push_back(listener.argument(t, takes_a_part));
    }

    void finish(c10::ArrayRef<c10::IValue> results, bool threw) override {
      if (threw) return;
      const size_t written = outputs_.size();
      if (written == 0) {
        for (const c10::IValue& result : results) add_tensors(outputs_, result);
      }
      listener_.finished(op_, role_, std::move(arguments_), outputs_, written);
    }

   private:
    DivergenceListener& listener_;
    std::string op_;
    const OperatorRole& role_;
    std::vector<size_t> arguments_;
    std::vector<at::Tensor> outputs_;
  };

  static void add_tensors(std::vector<at::Tensor>& tensors, const c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
    if (!value.isList()) return;
    for (const c10::IValue& item : value.toListRef()) add_tensors(tensors, item);
  }

  /// An argument that is new is read now, before the operator can change it.
  size_t argument(const at::Tensor& t, bool takes_a_part) {
    const Whereabouts place(t);
    const auto [index, is_new] = [&] {
      const ProcessLock lock;
      return flow_.argument(place, takes_a_part);
    }();
    if (is_new) matcher_.examine(t, index);
    return index;
  }

  void finished(const std::string& op, const OperatorRole& role, std::vector<size_t> arguments,
                const std::vector<at::Tensor>& outputs, size_t written) {
    const std::vector<Whereabouts> places(outputs.begin(), outputs.end());
    size_t first = 0;
    {
      const ProcessLock lock;
      is_full_ = record_.is_full =
          std::max(record_.outputs.size(), record_.calls.size() + allocations_) >= kMostOutputs;
      if (role.allocates) {
        ++allocations_;
        for (const Whereabouts& place : places) flow_.allocated(place);
        return;
      }
      first = flow_.call(op, role.only_moves, std::move(arguments), places, written);
    }
    for (size_t i = 0; i < outputs.size(); ++i) matcher_.examine(outputs[i], first + i);
  }

  const Expectation expectation_;
  std::atomic<bool> is_full_{false};
  // These three need a ProcessLock.
  Record record_;
  Flow flow_{record_};
  size_t allocations_ = 0;
  Matcher matcher_{expectation_, record_};
};

LOVELY_END_DETAIL
