// What the tracer remembers of a run. It is plain data, with no tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/calls/call.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// What was read of an output that has the size of a reference or of a weight.
struct OutputSample {
  std::vector<int64_t> shape;
  Sample sample;
  /// Left out where it would not be shown: for a clear match, a weight or a copy.
  std::optional<Summary> summary = std::nullopt;
};

/// The outputs that a call read. A tensor that no operator was seen to make, such as an input, a
/// weight or one that was filled in parts, is the output of a step without a call.
struct Step {
  CallRef call;
  std::vector<size_t> arguments;
};

struct Output {
  size_t call;
  /// The first output with these values: itself, unless it is a view or a copy of a whole tensor.
  size_t original;
  int64_t numel;
  /// That of its own dtype, and of the coarsest that it was computed from.
  double own_epsilon;
  double epsilon;
  /// It is an operator's main result, and has new values.
  bool is_computed = false;
  /// It is a tensor of the reference that the program has picked up, so it proves nothing.
  bool is_reference = false;
  std::shared_ptr<const OutputSample> sampled = nullptr;
};

/// An output beside a reference.
struct Pair {
  size_t output = 0;
  size_t layout = 0;
  double estimate = infinity();
  /// From all the values, if they were compared.
  std::optional<double> error = std::nullopt;
};

struct Record {
  std::vector<Step> calls;
  std::vector<Output> outputs;
  /// For each reference, the closest output so far.
  std::vector<std::optional<Pair>> closest;
  int64_t unread_outputs = 0;
  /// Why the first of those could not be read.
  std::string unread_cause;
  bool is_full = false;

  /// Null if no operator was seen to make it.
  const Call* call_of(size_t output) const { return calls[outputs[output].call].call.get(); }
  std::string op_of(size_t output) const {
    return call_of(output) != nullptr ? call_of(output)->op->name : "";
  }
  /// It came from outside the run, as an input or a weight does.
  bool is_given(size_t output) const {
    return op_of(output).empty() && calls[outputs[output].call].arguments.empty();
  }
};

/// This bounds the tracer's memory, at about 2 KiB for each.
inline constexpr size_t kMostOutputs = 1 << 18;

LOVELY_END_DETAIL
