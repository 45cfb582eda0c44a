// Compares the values of two tensors.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/compare/pairing.hpp"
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

/// Returns false if the shapes of the components or of the packed values differ.
inline bool tally_values(Comparison& result, const Subject& actual, const Subject& expected,
                         bool equal_nan) {
  const Facts& facts = actual.facts;
  const int per_element = facts.dtype->values_per_element();
  if ((facts.kind == Kind::Nested) != (expected.facts.kind == Kind::Nested) ||
      per_element != expected.facts.dtype->values_per_element())
    return false;
  // An infinite rtol would make the limit of a zero NaN.
  Pairing pairing({std::min(result.rtol, range_of(Scalar::F64).largest), result.atol, equal_nan});
  if (!pairing.add(*actual.source, *expected.source)) return false;

  const PairTally& tally = pairing.tally();
  result.compared = *facts.numel * per_element;
  result.nan_mismatches = tally.nan_mismatches;
  result.inf_mismatches = tally.inf_mismatches;
  result.mismatches = tally.finite_mismatches + tally.nan_mismatches + tally.inf_mismatches;
  result.worst_absolute = pairing.worst()[0];
  result.worst_relative = pairing.worst()[1];
  result.relative_l2 = tally.error.over(tally.expected);
  // The index stays flat where the shape does not count the values.
  for (auto* worst : {&result.worst_absolute, &result.worst_relative}) {
    if (*worst && facts.kind != Kind::Nested && per_element == 1)
      (*worst)->index = unravel((*worst)->index[0], facts.shape);
  }
  return true;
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
    if (!tally_values(result, actual, expected, tolerance.equal_nan))
      obstacle = {Cause::PartShapes};
  });
  return was_read ? obstacle : Obstacle{Cause::ReadingFailed, failure.state, failure.reason};
}

inline Obstacle compare_values(Comparison& result, const at::Tensor& actual,
                               const at::Tensor& expected, const Tolerance& tolerance) {
  return inspect_all({actual, expected}, kValues, [&](const std::vector<Subject>& both) {
    return compare_subjects(result, both[0], both[1], tolerance);
  });
}

/// Whether a matrix is close to the transpose of the other.
inline bool is_transpose(const at::Tensor& actual, const at::Tensor& expected,
                         Tolerance tolerance) {
  tolerance.check_dtype = false;
  return inspect_all({actual, expected}, kFactsOnly, [&](const std::vector<Subject>& both) {
    const auto is_matrix = [](const Facts& facts) {
      return facts.state == State::Readable && facts.kind == Kind::Dense && facts.shape.size() == 2;
    };
    if (!is_matrix(both[0].facts) || !is_matrix(both[1].facts) ||
        both[0].facts.shape[0] != both[1].facts.shape[1])
      return false;
    const auto is_close = [&](const at::Tensor& ours, const at::Tensor& theirs) {
      Comparison result;
      return compare_subjects(result, open_part(ours, kValues), open_part(theirs, kValues),
                              tolerance)
                     .cause == Obstacle::Cause::None &&
             result.mismatches == 0;
    };
    // One row rules most matrices out, and a transposed read of them all is slow.
    Facts failure;
    bool is_found = false;
    attempt(failure, [&] {
      const at::Tensor ours = strided_tensor(both[0]);
      const at::Tensor turned = strided_tensor(both[1]).t();
      is_found = is_close(ours[0], turned[0]) && is_close(ours, turned);
    });
    return is_found;
  });
}

LOVELY_END_DETAIL
