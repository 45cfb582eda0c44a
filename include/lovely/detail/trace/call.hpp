// Judges one outermost call of an operator.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/hook/roles.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/memory/chunks.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/summarize.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/trace.hpp"

LOVELY_BEGIN_DETAIL

inline Summary quick_summary(const TraceState& state, const at::Tensor& t, bool histogram = false) {
  Options options;
  options.show_histogram = histogram;
  options.verbose_grad = false;
  options.cuda_kernel = state.printing.cuda_kernel;
  Summary summary = summarize(t, options);
  // In the middle of an operator the autograd facts are only half set, so they are left out.
  summary.grad_state = Summary::Grad::NotRequired;
  summary.grad_fn.clear();
  return summary;
}

/// The place of the first NaN, or with `inf` of the first value that is not finite.
inline std::optional<std::vector<int64_t>> first_bad_index(const Subject& subject, bool inf) {
  if (subject.facts.kind != Kind::Dense) return std::nullopt;
  int64_t passed = 0;
  std::optional<int64_t> found;
  for_each_chunk({strided_tensor(subject)}, 1 << 16, [&](const Tensors& chunk) {
    if (found) return;
    const DenseSource source = strided_source(chunk[0]);
    // Each chunk is first reduced on its device, so that only a bad one is copied.
    const Stats stats = Reduction(source, Options{}, false).scan();
    int64_t index = std::exchange(passed, passed + chunk[0].numel());
    if (!(inf ? has_inf(stats) : has_nan(stats))) return;
    source.for_each_value([&](const Value& value) {
      const double size = complex_magnitude(value.real.as<double>(), value.imag.value_or(0));
      if (!found && (inf ? !is_finite(size) : is_nan(size))) found = index;
      ++index;
    });
  });
  return found ? std::optional(unravel(*found, subject.facts.shape)) : std::nullopt;
}

inline void publish(TraceState& state, const NanFinding& finding) {
  {
    const std::lock_guard<std::mutex> lock(state.mutex);
    if (state.done.exchange(true)) return;
    state.finding = finding;
  }
  if (state.options.on_finding) state.options.on_finding(finding);
}

class CallJudge {
 public:
  /// Notes the arguments, before the operator runs.
  CallJudge(TraceState& state, const OperatorRole& role, std::string op,
            c10::ArrayRef<const c10::IValue> arguments)
      : state_(state), role_(role), op_(std::move(op)) {
    for (size_t i = 0; i < std::min(arguments.size(), role.parameters.size()); ++i) {
      const OperatorRole::Parameter& parameter = role.parameters[i];
      if (parameter.is_written) collect(outputs_, parameter.name, arguments[i]);
      if (!parameter.is_read) continue;
      note_scalars(parameter.name, arguments[i]);
      const size_t first = inputs_.size();
      collect(inputs_, parameter.name, arguments[i]);
      // Other inputs are read only if an output is bad; these will be gone by then.
      for (size_t j = first; parameter.is_written && j < inputs_.size(); ++j)
        summary_of(inputs_[j]);
    }
  }

  /// Judges the outputs, after the operator has run.
  void finish(const std::vector<c10::IValue>& results, BackwardFrame* frame) {
    add_results(results);
    if (outputs_.empty()) return;
    TracedCall call{
        op_, frame != nullptr ? frame->node : "", frame != nullptr ? frame->origin.op : "", {}, {}};
    for (Held& held : outputs_) call.outputs.push_back({held.name, summary_of(held)});
    const Held* nan = first_with(outputs_, has_nan);
    const Held* inf = first_with(outputs_, has_inf);
    const bool made_inf = inf != nullptr && !scalar_inf_ && first_with(inputs_, has_inf) == nullptr;
    const bool inherited =
        nan != nullptr && (scalar_nan_ || first_with(inputs_, has_nan) != nullptr);
    const Held* bad = nan != nullptr ? nan : made_inf && state_.options.inf ? inf : nullptr;
    if (bad != nullptr && !(inherited && role_.only_moves) &&
        (frame == nullptr || !frame->suspect)) {
      NanFinding finding = report(call, *bad, nan == nullptr, inherited);
      if (frame == nullptr) return publish(state_, finding);
      frame->suspect = std::move(finding);
    }
    if (frame != nullptr && frame->suspect && (nan != nullptr || inf != nullptr)) {
      for (const Held& held : outputs_) frame->bad_tensors.push_back(held.tensor);
    }
    remember(std::move(call), inf != nullptr);
  }

 private:
  struct Held {
    std::string name;
    at::Tensor tensor;
    std::optional<Summary> summary;
  };

  static void collect(std::vector<Held>& into, const std::string& name, const c10::IValue& value) {
    if (value.isList()) {
      size_t index = 0;
      for (const c10::IValue& item : value.toListRef()) {
        if (item.isTensor()) collect(into, name + '[' + std::to_string(index++) + ']', item);
      }
    } else if (value.isTensor()) {
      const at::Tensor& t = value.toTensor();
      if (t.defined() && (t.is_floating_point() || t.is_complex())) into.push_back({name, t, {}});
    }
  }

  /// The program's own -inf, as in masked_fill, is on purpose.
  void note_scalars(const std::string& name, const c10::IValue& value) {
    if (!value.isDouble() || is_finite(value.toDouble())) return;
    (is_nan(value.toDouble()) ? scalar_nan_ : scalar_inf_) = true;
    inputs_.push_back({name, at::scalar_tensor(value.toDouble()), {}});
  }

  /// A view of an argument holds nothing new.
  void add_results(const std::vector<c10::IValue>& results) {
    std::vector<Held> all;
    for (size_t i = 0; i < results.size(); ++i) {
      collect(all, results.size() > 1 ? "result[" + std::to_string(i) + ']' : "result", results[i]);
    }
    const auto is_among = [](const std::vector<Held>& others, const at::Tensor& t) {
      return std::any_of(others.begin(), others.end(), [&](const Held& held) {
        return held.tensor.is_same(t) ||
               (storage_of(t) != nullptr && storage_of(t) == storage_of(held.tensor));
      });
    };
    const std::vector<Held> written = outputs_;
    for (Held& held : all) {
      if (!is_among(written, held.tensor) && !is_among(inputs_, held.tensor))
        outputs_.push_back(std::move(held));
    }
  }

  static c10::weak_intrusive_ptr<c10::StorageImpl> weak_storage(const at::Tensor& t) {
    return c10::weak_intrusive_ptr<c10::StorageImpl>(
        c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage_of(t)));
  }

  const Summary& summary_of(Held& held) const {
    if (!held.summary) held.summary = quick_summary(state_, held.tensor);
    return *held.summary;
  }

  const Held* first_with(std::vector<Held>& all, bool (*test)(const Summary&)) const {
    const auto found =
        std::find_if(all.begin(), all.end(), [&](Held& held) { return test(summary_of(held)); });
    return found == all.end() ? nullptr : &*found;
  }

  /// Call it with the lock held.
  std::shared_ptr<const TracedCall> inherited_inf_source() const {
    for (const Held& held : inputs_) {
      if (!held.summary || !has_inf(*held.summary) || storage_of(held.tensor) == nullptr) continue;
      const auto found = state_.inf_sources.find(weak_storage(held.tensor));
      if (found != state_.inf_sources.end()) return found->second;
    }
    return nullptr;
  }

  NanFinding report(TracedCall call, const Held& bad, bool is_inf, bool inherited) {
    for (Held& held : inputs_) {
      const auto is_same = [&](const Held& output) { return output.tensor.is_same(held.tensor); };
      const bool overwritten = std::any_of(outputs_.begin(), outputs_.end(), is_same);
      if (!overwritten || !held.summary) held.summary = quick_summary(state_, held.tensor, true);
      call.inputs.push_back({held.name, *held.summary});
    }
    for (size_t i = 0; i < outputs_.size(); ++i)
      call.outputs[i].summary = quick_summary(state_, outputs_[i].tensor, true);
    const auto index = inspect(bad.tensor, kFactsOnly, [&](const Subject& subject) {
      return first_bad_index(subject, is_inf);
    });
    NanFinding finding{is_inf, inherited, std::move(call), bad.name, index,
                       {},     {},        state_.printing};
    const std::lock_guard<std::mutex> lock(state_.mutex);
    if (const auto source = inherited_inf_source()) finding.inf_source = *source;
    finding.before.assign(state_.history.begin(), state_.history.end());
    return finding;
  }

  void remember(TracedCall call, bool has_inf_output) {
    const bool inherits = has_inf_output && !scalar_inf_ && first_with(inputs_, has_inf) != nullptr;
    const std::lock_guard<std::mutex> lock(state_.mutex);
    if (has_inf_output) {
      auto& sources = state_.inf_sources;
      const auto source =
          inherits ? inherited_inf_source() : std::make_shared<const TracedCall>(call);
      for (auto entry = sources.begin(); entry != sources.end();)
        entry = entry->first.expired() ? sources.erase(entry) : std::next(entry);
      for (const Held& held : outputs_) {
        if (has_inf(*held.summary) && storage_of(held.tensor) != nullptr)
          sources[weak_storage(held.tensor)] = source;
      }
    }
    for (const Held& held : outputs_) {
      if (!has_inf(*held.summary) && storage_of(held.tensor) != nullptr)
        state_.inf_sources.erase(weak_storage(held.tensor));
    }
    state_.history.push_back(std::move(call));
    if (state_.history.size() > static_cast<size_t>(state_.options.history))
      state_.history.pop_front();
  }

  TraceState& state_;
  const OperatorRole& role_;
  std::string op_;
  std::vector<Held> inputs_;
  std::vector<Held> outputs_;
  bool scalar_nan_ = false;
  bool scalar_inf_ = false;
};

LOVELY_END_DETAIL
