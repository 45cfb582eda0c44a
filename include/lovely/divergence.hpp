// Finds the first layer at which a port departs from its reference.
#pragma once

#include <ATen/core/Tensor.h>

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
  virtual Divergence report() const = 0;
};

LOVELY_API std::unique_ptr<Tracing> start_tracing(const Contents& reference,
                                                  const std::string& weights,
                                                  const DivergenceOptions& options);
LOVELY_API Divergence divergence_by_key(const Contents& actual, const Contents& expected,
                                        const DivergenceOptions& options);

/// The samples of the weights that lovely_record.py has put in a file; "" for any other value.
template <class Reference>
std::string recorded_weights([[maybe_unused]] const Reference& reference) {
  if constexpr (kHas<FileMembers, Reference>) {
    const auto found = reference.metadata.find("lovely.weights");
    if (found != reference.metadata.end() && found->second.isString())
      return found->second.toStringRef();
  }
  return "";
}

}  // namespace detail

/// While alive, matches the output of each operator, on every thread, to the tensors of a reference
/// by their values. The model needs no change.
///
///     lovely::DivergenceTracer tracer(lovely::load("reference.safetensors"));
///     model->forward(x);
///     std::cout << tracer.report() << '\n';
///
/// It holds the reference, but no output. It reads each output that has the size of a tensor of the
/// reference, and so waits for its device.
class DivergenceTracer {
 public:
  /// `reference` is a file that lovely_record.py wrote, or any nested value with tensors in the
  /// order in which they were computed. Those named "input", or under it, are the model's inputs.
  /// Throws c10::Error if an option is out of range.
  template <class Reference>
  explicit DivergenceTracer(const Reference& reference, const DivergenceOptions& options = {})
      : tracing_(detail::start_tracing(
            detail::Walker("DivergenceTracer").contents_of_argument(reference),
            detail::recorded_weights(reference), options)) {}
  DivergenceTracer(const DivergenceTracer&) = delete;
  DivergenceTracer& operator=(const DivergenceTracer&) = delete;

  /// The verdict on all that has run so far. Safe on any thread.
  [[nodiscard]] Divergence report() const { return tracing_->report(); }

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
