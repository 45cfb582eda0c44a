// Judges one outermost call of an operator.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/facts.hpp"
#include "lovely/detail/trace/state.hpp"

LOVELY_BEGIN_DETAIL

inline bool has_nan(const Summary& it) { return it.stats && it.stats->nan > 0; }
inline bool has_inf(const Summary& it) {
  return it.stats && it.stats->pos_inf + it.stats->neg_inf > 0;
}

inline Summary quick_summary(const TraceState& state, const at::Tensor& t, bool histogram = false) {
  Options options;
  options.show_histogram = histogram;
  options.verbose_grad = false;
  options.cuda_kernel = state.printing.cuda_kernel;
  Summary summary = summarize(t, options);
  summary.grad_state = Summary::Grad::NotRequired;  // Half made, in the middle of an operator.
  summary.grad_fn.clear();
  return summary;
}

inline std::optional<std::vector<int64_t>> first_bad_index(const at::Tensor& t, bool inf) {
  const QuietScope quiet;
  const Classified it = classify(t);
  if (it.kind != Kind::Dense) return std::nullopt;
  const RawOperatorScope raw;
  int64_t passed = 0;
  std::optional<int64_t> found;
  for_each_chunk({strided_tensor(it)}, 1 << 16, [&](const Tensors& chunk) {
    if (found) return;
    const DenseSource source = strided_source(chunk[0]);
    Summary part;
    reduce(source, Options{}, part);  // On the device, so that only a bad chunk is copied.
    int64_t index = passed;
    passed += chunk[0].numel();
    if (!(inf ? has_inf(part) : has_nan(part))) return;
    source.for_each_value([&](const Value& value) {
      const double size = complex_magnitude(value.real.as<double>(), value.imag.value_or(0));
      if (!found && (inf ? !is_finite(size) : is_nan(size))) found = index;
      ++index;
    });
  });
  return found ? std::optional(unravel(*found, it.facts.shape)) : std::nullopt;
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
  /// Before the operator runs.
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

  /// After it has.
  void finish(const std::vector<c10::IValue>& results, BackwardFrame* frame) {
    add_results(results);
    if (outputs_.empty()) return;
    TracedCall call{
        op_, frame != nullptr ? frame->node : "", frame != nullptr ? frame->origin.op : "", {}, {}};
    for (Held& it : outputs_) call.outputs.push_back({it.name, summary_of(it)});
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
      for (const Held& it : outputs_) frame->bad_tensors.push_back(it.tensor);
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
      for (const c10::IValue& it : value.toListRef()) {
        if (it.isTensor()) collect(into, name + '[' + std::to_string(index++) + ']', it);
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
      return std::any_of(others.begin(), others.end(), [&](const Held& it) {
        return it.tensor.is_same(t) ||
               (storage_of(t) != nullptr && storage_of(t) == storage_of(it.tensor));
      });
    };
    const std::vector<Held> written = outputs_;
    for (Held& it : all) {
      if (!is_among(written, it.tensor) && !is_among(inputs_, it.tensor))
        outputs_.push_back(std::move(it));
    }
  }

  /// Null for a tensor without one, or whose wrapper would throw.
  static c10::StorageImpl* storage_of(const at::Tensor& t) {
    return t.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  }

  static c10::weak_intrusive_ptr<c10::StorageImpl> weak_storage(const at::Tensor& t) {
    return c10::weak_intrusive_ptr<c10::StorageImpl>(
        c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage_of(t)));
  }

  const Summary& summary_of(Held& it) const {
    if (!it.summary) it.summary = quick_summary(state_, it.tensor);
    return *it.summary;
  }

  const Held* first_with(std::vector<Held>& all, bool (*test)(const Summary&)) const {
    const auto found =
        std::find_if(all.begin(), all.end(), [&](Held& it) { return test(summary_of(it)); });
    return found == all.end() ? nullptr : &*found;
  }

  /// Call it with the lock held.
  std::shared_ptr<const TracedCall> inherited_inf_source() const {
    for (const Held& it : inputs_) {
      if (!it.summary || !has_inf(*it.summary) || storage_of(it.tensor) == nullptr) continue;
      const auto found = state_.inf_sources.find(weak_storage(it.tensor));
      if (found != state_.inf_sources.end()) return found->second;
    }
    return nullptr;
  }

  NanFinding report(TracedCall call, const Held& bad, bool is_inf, bool inherited) {
    for (Held& it : inputs_) {
      const auto is_it = [&](const Held& output) { return output.tensor.is_same(it.tensor); };
      const bool overwritten = std::any_of(outputs_.begin(), outputs_.end(), is_it);
      if (!overwritten || !it.summary) it.summary = quick_summary(state_, it.tensor, true);
      call.inputs.push_back({it.name, *it.summary});
    }
    for (size_t i = 0; i < outputs_.size(); ++i)
      call.outputs[i].summary = quick_summary(state_, outputs_[i].tensor, true);
    NanFinding finding{
        is_inf, inherited, std::move(call), bad.name, first_bad_index(bad.tensor, is_inf),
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
      for (auto it = sources.begin(); it != sources.end();)
        it = it->first.expired() ? sources.erase(it) : std::next(it);
      for (const Held& it : outputs_) {
        if (has_inf(*it.summary) && storage_of(it.tensor) != nullptr)
          sources[weak_storage(it.tensor)] = source;
      }
    }
    for (const Held& it : outputs_) {
      if (!has_inf(*it.summary) && storage_of(it.tensor) != nullptr)
        state_.inf_sources.erase(weak_storage(it.tensor));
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
