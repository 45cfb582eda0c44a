// Finds the operator that made the first NaN.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lovely/summarize.hpp"

namespace lovely {

/// One call of an operator.
struct TracedCall {
  struct Argument {
    std::string name;
    Summary summary;
  };

  /// Such as "aten::sqrt".
  std::string op;
  /// In a backward pass: the node, and the operator that made it, if the tracer saw that.
  std::string backward_node;
  std::string forward_op;
  /// The floating-point and complex ones. `inputs` is filled for a finding only.
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
};

/// What a NanTracer found. It holds no tensor.
struct NanFinding {
  /// It is about an Inf, not a NaN.
  bool is_inf = false;
  /// An input held the NaN already, and no traced operator had made it.
  bool from_outside = false;
  TracedCall call;
  /// The name of the first bad output, and the first bad index in it if it is dense.
  std::string output;
  std::optional<std::vector<int64_t>> index;
  /// The call that made an Inf which is among the inputs.
  std::optional<TracedCall> inf_source;
  /// The calls before it, oldest first.
  std::vector<TracedCall> before;
  /// How to print it.
  Options options;
};

/// Settings of a NanTracer.
struct TraceOptions {
  /// An Inf made from finite inputs is a finding too.
  bool inf = false;
  /// Operators ("aten::log") and backward nodes ("LogBackward0") that are never blamed.
  std::vector<std::string> exempt = {};
  /// How many earlier calls to report.
  int history = 5;
  /// Called once, on the operator's thread: a place for a breakpoint. It should not throw, since
  /// LibTorch turns that into a warning.
  std::function<void(const NanFinding&)> on_finding = nullptr;
};

namespace detail {
struct TraceState;
}

/// While alive, watches the operators of every thread, forward and backward, for the first that
/// turns clean inputs into NaN.
///
///     lovely::NanTracer tracer;
///     train_step();
///     if (auto finding = tracer.first()) std::cerr << *finding << '\n';
///
/// It reads each floating-point output once, and so waits for its device. After a finding it does
/// nothing more. Only one can be alive; a second throws c10::Error.
class NanTracer {
 public:
  /// Throws c10::Error if `history` is negative.
  LOVELY_API explicit NanTracer(TraceOptions options = {});
  LOVELY_API ~NanTracer();
  NanTracer(const NanTracer&) = delete;
  NanTracer& operator=(const NanTracer&) = delete;

  /// The finding, if there is one yet. Safe on any thread.
  LOVELY_API std::optional<NanFinding> first() const;

  /// Throws c10::Error, with the report, if there is a finding.
  LOVELY_API void check() const;

  /// Forgets the finding, and watches again.
  LOVELY_API void reset();

  /// Exempts this thread's operators until the end of the scope, and their backward nodes too.
  class Exempt {
   public:
    LOVELY_API Exempt();
    LOVELY_API ~Exempt();
    Exempt(const Exempt&) = delete;
    Exempt& operator=(const Exempt&) = delete;
  };

 private:
  std::shared_ptr<detail::TraceState> state_;
};

/// The report, on several lines.
LOVELY_API std::string to_string(const NanFinding& finding);

/// One strict JSON object, keyed by the names of the fields.
LOVELY_API std::string to_json(const NanFinding& finding);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const NanFinding& finding);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::NanFinding> : lovely::detail::FormatsAsString<lovely::NanFinding> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/finding_text.hpp"
#include "lovely/detail/trace/callbacks.hpp"

namespace lovely {

LOVELY_API NanTracer::NanTracer(TraceOptions options)
    : state_(std::make_shared<detail::TraceState>()) {
  detail::check_at_least("NanTracer", "history", options.history, 0);
  state_->options = std::move(options);
  state_->printing = default_options();
  detail::start_tracing(state_);
}

LOVELY_API NanTracer::~NanTracer() { detail::stop_tracing(); }

LOVELY_API std::optional<NanFinding> NanTracer::first() const {
  const std::lock_guard<std::mutex> lock(state_->mutex);
  return state_->finding;
}

LOVELY_API void NanTracer::check() const {
  const std::optional<NanFinding> finding = first();
  TORCH_CHECK(!finding, "lovely::NanTracer: ", to_string(*finding));
}

LOVELY_API void NanTracer::reset() {
  const std::lock_guard<std::mutex> lock(state_->mutex);
  state_->finding.reset();
  state_->history.clear();
  state_->done = false;
}

LOVELY_API NanTracer::Exempt::Exempt() { ++detail::trace_thread().exempt_scopes; }

LOVELY_API NanTracer::Exempt::~Exempt() { --detail::trace_thread().exempt_scopes; }

LOVELY_API std::string to_string(const NanFinding& finding) {
  return detail::finding_text(finding);
}

LOVELY_API std::string to_json(const NanFinding& finding) {
  return detail::finding_json(finding).text;
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const NanFinding& finding) {
  return detail::write_colored(stream, finding);
}

}  // namespace lovely
#endif
