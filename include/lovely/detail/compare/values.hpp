// Compares the values of two tensors.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

inline void tally_dense(PairTally& tally, const DenseSource& actual, const DenseSource& expected) {
  std::vector<Value> held;
  actual.for_each_chunk_with(expected, 1 << 16, [&](const Source& ours, const Source& theirs) {
    held.clear();
    ours.for_each_value([&](const Value& value) { held.push_back(value); });
    size_t next = 0;
    theirs.for_each_value([&](const Value& value) { tally.add(held[next++], value); });
  });
}

/// Holds the nonzero values of `held`, and streams the other's. `add` takes them in that order.
template <class Add>
void pair_up(const Source& held, const Source& streamed, Add add) {
  std::vector<std::pair<int64_t, Value>> nonzero;
  Value zero;
  int64_t index = 0;
  held.for_each_value([&](const Value& value) {
    if (is_zero(value.real.as<double>()) && is_zero(value.imag.value_or(0))) {
      zero = value;
    } else {
      nonzero.emplace_back(index, value);
    }
    ++index;
  });
  auto next = nonzero.begin();
  index = 0;
  streamed.for_each_value([&](const Value& value) {
    add(next != nonzero.end() && next->first == index ? (next++)->second : zero, value);
    ++index;
  });
}

/// What keeps two tensors from being close, whatever their values.
struct Obstacle {
  enum class Cause {
    None,
    BothUndefined,
    ActualHasNoValues,
    ExpectedHasNoValues,
    ReadingFailed,
    Shapes,
    PartShapes,
    Dtypes
  };

  Cause cause = Cause::None;
  /// Of the tensor that has no values or failed.
  State state = State::Readable;
  std::string reason = {};
};

inline void tally_values(Comparison& result, const Subject& actual, const Subject& expected,
                         bool equal_nan) {
  PairTally tally(result, equal_nan);
  const auto* dense_actual = dynamic_cast<const DenseSource*>(actual.source.get());
  const auto* dense_expected = dynamic_cast<const DenseSource*>(expected.source.get());
  if (dense_actual != nullptr && dense_expected != nullptr) {
    tally_dense(tally, *dense_actual, *dense_expected);
  } else if (dense_actual == nullptr) {
    pair_up(*actual.source, *expected.source,
            [&](const Value& a, const Value& e) { tally.add(a, e); });
  } else {
    pair_up(*expected.source, *actual.source,
            [&](const Value& e, const Value& a) { tally.add(a, e); });
  }
  // The index stays flat where the shape does not count the values.
  if (actual.facts.kind == Kind::Nested || result.compared != actual.facts.numel) return;
  for (auto* worst : {&result.worst_absolute, &result.worst_relative}) {
    if (*worst) (*worst)->index = unravel((*worst)->index[0], actual.facts.shape);
  }
}

/// Fills in the numbers of `result`.
inline Obstacle compare_subjects(Comparison& result, const Subject& actual, const Subject& expected,
                                 const Tolerance& tolerance) {
  using Cause = Obstacle::Cause;
  const Facts& ours = actual.facts;
  const Facts& theirs = expected.facts;
  if (ours.state == State::Undefined && theirs.state == State::Undefined)
    return {Cause::BothUndefined};
  if (!ours.has_values()) return {Cause::ActualHasNoValues, ours.state, ours.reason};
  if (!theirs.has_values()) return {Cause::ExpectedHasNoValues, theirs.state, theirs.reason};
  if (ours.shape != theirs.shape || ours.numel != theirs.numel) return {Cause::Shapes};
  const auto [rtol, atol] =
      std::max(default_tolerance(*ours.dtype), default_tolerance(*theirs.dtype));
  result.rtol = tolerance.rtol.value_or(rtol);
  result.atol = tolerance.atol.value_or(atol);

  // Values are compared even if the dtypes differ, since that is the next thing to ask.
  Obstacle obstacle{tolerance.check_dtype && ours.dtype != theirs.dtype ? Cause::Dtypes
                                                                        : Cause::None};
  if (ours.state == State::Empty) return obstacle;
  Facts failure;
  const bool was_read = attempt(failure, [&] {
    if (actual.source->value_shapes() != expected.source->value_shapes()) {
      obstacle = {Cause::PartShapes};
    } else {
      tally_values(result, actual, expected, tolerance.equal_nan);
    }
  });
  return was_read ? obstacle : Obstacle{Cause::ReadingFailed, failure.state, failure.reason};
}

inline Obstacle compare_values(Comparison& result, const at::Tensor& actual,
                               const at::Tensor& expected, const Tolerance& tolerance) {
  return inspect_all({actual, expected}, kValues, [&](const std::vector<Subject>& both) {
    return compare_subjects(result, both[0], both[1], tolerance);
  });
}

LOVELY_END_DETAIL
