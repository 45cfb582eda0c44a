// Finds the first layer at which a port departs from its reference.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/divergence.hpp"

namespace lovely {

namespace detail {

class Tracing {
 public:
  virtual ~Tracing() = default;
  /// `result` may be null.
  virtual Divergence report(const Contents* result) const = 0;
};

struct TracedReference {
  Contents contents;
  /// For a file, the tensor that it has handed out under a name by now.
  std::function<at::Tensor(const std::string&)> handed_out = nullptr;
};

template <class Reference>
TracedReference traced_reference(const Reference& reference) {
  TracedReference traced{Walker("DivergenceTracer", Wants::Values, FileTensors::Unread)
                             .contents_of_argument(reference)};
  if constexpr (kHas<FileMembers, Reference>)
    traced.handed_out = [reference](const std::string& name) {
      return FileAccess::without_reading(reference, name);
    };
  return traced;
}

/// `model` may be null.
LOVELY_API std::unique_ptr<Tracing> start_tracing(const TracedReference& reference,
                                                  const Contents* model,
                                                  const DivergenceOptions& options);
LOVELY_API Divergence divergence_by_key(const Contents& actual, const Contents& expected,
                                        const DivergenceOptions& options);

}  // namespace detail

/// While alive, matches the output of each operator, on every thread, to the tensors of a
/// reference, pass by pass. The model needs no change.
///
///     lovely::DivergenceTracer tracer(lovely::load("reference.safetensors"), model);
///     auto result = model->forward(x);
///     std::cout << tracer.report(result) << '\n';
///
/// It reads the reference as it needs it. It reads each output that may be a tensor of the
/// reference, and so waits for its device. TF32 is switched off meanwhile.
class DivergenceTracer {
 public:
  /// `reference` is a file that lovely_record.py or a Recorder wrote, or any nested value with
  /// tensors in the order in which they were computed. Those named "input" and "output", or under
  /// them, are the model's own. Throws c10::Error if an option is out of range.
  template <class Reference>
  explicit DivergenceTracer(const Reference& reference, const DivergenceOptions& options = {})
      : tracing_(detail::start_tracing(detail::traced_reference(reference), nullptr, options)) {}

  /// The same, where a layer is matched by the module of its name. `model` is a module, a
  /// TorchScript module, or any nested value with the weights under their names.
  template <class Reference, class Model>
  DivergenceTracer(const Reference& reference, const Model& model,
                   const DivergenceOptions& options = {}) {
    const detail::Contents contents =
        detail::Walker("DivergenceTracer", detail::Wants::Modules).contents_of_argument(model);
    tracing_ = detail::start_tracing(detail::traced_reference(reference), &contents, options);
  }

  DivergenceTracer(const DivergenceTracer&) = delete;
  DivergenceTracer& operator=(const DivergenceTracer&) = delete;

  /// The verdict on all that has run so far, and on what the port has returned: a tensor, a nested
  /// value, or a list of tokens. Safe on any thread.
  template <class Result>
  [[nodiscard]] Divergence report(const Result& result) const {
    const detail::Contents contents =
        detail::Walker("DivergenceTracer::report", detail::Wants::Values).contents_of(result);
    return tracing_->report(&contents);
  }

  /// The same without the result. It is false if the run has changed the model's output afterwards,
  /// or has made another tensor of its size from it.
  [[nodiscard]] Divergence report() const { return tracing_->report(nullptr); }

 private:
  std::unique_ptr<detail::Tracing> tracing_;
};

/// The same report for two files or nested values, matched by key and judged in the order of
/// `expected`.
///
///     std::cout << lovely::divergence(lovely::load("new.safetensors"),
///     lovely::load("old.safetensors"));
///
/// As in `compare`, a key that only one side has departs, and so does a number or a string that
/// differs. Throws c10::Error if an option is out of range.
template <class Actual, class Expected>
[[nodiscard]] Divergence divergence(const Actual& actual, const Expected& expected,
                                    const DivergenceOptions& options = {}) {
  detail::Walker walker("divergence", detail::Wants::Values, detail::FileTensors::Unread);
  const detail::Contents wanted = walker.contents_of_argument(expected);
  return detail::divergence_by_key(walker.contents_of_argument(actual), wanted, options);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/divergence/divergence-inl.hpp"
#endif
