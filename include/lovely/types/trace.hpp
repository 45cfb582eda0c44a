// The settings and the findings of a NanTracer. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/site.hpp"

namespace lovely {

/// One call of an operator.
struct TracedCall {
  struct Argument {
    std::string name;
    Summary summary;
    /// In a finding of a tracer that was given a model: its name there, with ".grad" for a
    /// gradient.
    std::string parameter = {};
  };

  /// Such as "aten::sqrt", or the name of a custom autograd function.
  std::string op;
  /// In a backward pass: the node, and the operator that made it, if the tracer saw that.
  std::string backward_node;
  std::string forward_op;
  /// `inputs` is filled for a finding only: first the floating-point and complex ones, then the
  /// others. `outputs` has only the former.
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  /// It is a custom autograd function, of whose forward inputs only leaves can be seen.
  bool is_custom = false;
  Site site = {};
};

/// What a NanTracer found. It holds no tensor.
struct NanFinding {
  /// It is about an Inf, not a NaN.
  bool is_inf = false;
  /// An input held the NaN already, and no operator has made it but perhaps an exempt one.
  bool from_outside = false;
  TracedCall call;
  /// The name of the first bad output, and the first bad index in it if it is dense.
  std::string output;
  std::optional<std::vector<int64_t>> index;
  /// The call that made an Inf which is among the inputs.
  std::optional<TracedCall> inf_source;
  /// The calls before it on its thread, and those of others that made its inputs, oldest first.
  /// A finite output has statistics only if it is still
  /// alive and unchanged, and never on a device or in a sparse update.
  std::vector<TracedCall> before;
  /// How to print it.
  Options options;
  /// If an input held the NaN already and the tracer may have missed its making, how. Else "".
  std::string unknown_origin = {};
  /// The outputs that the tracer could not read until then.
  int64_t unread_outputs = 0;
  /// Up to three more calls that may have made an Inf among the inputs.
  std::vector<TracedCall> other_inf_sources = {};
  /// No operator has taken the NaN yet. Other code wrote it into the result of `call`.
  bool is_raw_write = false;
  /// That of `call`.
  Site site = {};
  /// A NaN from outside lay in memory that LibTorch has not allocated, as with `from_blob`.
  bool is_borrowed = false;
};

/// Settings of a NanTracer.
struct TraceOptions {
  /// A new Inf, one that no Inf among the inputs explains, is a finding too.
  bool inf = false;
  /// Operators ("aten::log") and backward nodes ("LogBackward0") that are never blamed.
  std::vector<std::string> exempt = {};
  /// How many earlier calls to report.
  int history = 5;
  /// Called once, on the operator's thread: a place for a breakpoint. It should not throw, since
  /// LibTorch turns that into a warning.
  std::function<void(const NanFinding&)> on_finding = nullptr;
};

/// The report, on several lines.
[[nodiscard]] LOVELY_API std::string to_string(const NanFinding& finding);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const NanFinding& finding);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const NanFinding& finding);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::NanFinding)

#if LOVELY_DEFINITIONS
#include "lovely/detail/trace/json-inl.hpp"
#include "lovely/detail/trace/text-inl.hpp"
#endif
