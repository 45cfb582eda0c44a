// The definitions of what lovely/compare.hpp declares.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "lovely/compare.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/compare/values.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline std::string problem_text(const Obstacle& obstacle, const Summary& actual,
                                const Summary& expected) {
  const std::string state = state_text(obstacle.state, obstacle.reason, false);
  switch (obstacle.cause) {
    case Obstacle::Cause::None:
      break;
    case Obstacle::Cause::ActualHasNoValues:
      return "actual is " + state;
    case Obstacle::Cause::ExpectedHasNoValues:
      return "expected is " + state;
    case Obstacle::Cause::ReadingFailed:
      return "a tensor is " + state;
    case Obstacle::Cause::Shapes:
      return "the shape is " + shape_text(actual.shape) + ", not " + shape_text(expected.shape);
    case Obstacle::Cause::PartShapes:
      return "the shapes of the components or of the packed values differ";
    case Obstacle::Cause::Dtypes:
      return "the dtype is " + actual.dtype + ", not " + expected.dtype;
  }
  return "";
}

/// Adds what a reader needs to the numbers.
inline void explain(Comparison& result, const Obstacle& obstacle, const at::Tensor& actual,
                    const at::Tensor& expected) {
  result.options = default_options();
  result.actual = summarize(actual);
  result.expected = summarize(expected);
  result.problem = problem_text(obstacle, result.actual, result.expected);
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                              const Tolerance& tolerance) {
  detail::check_tolerance(tolerance);
  Comparison result;
  const detail::Obstacle obstacle = detail::compare_values(result, actual, expected, tolerance);
  detail::explain(result, obstacle, actual, expected);
  return result;
}

LOVELY_API ContainerComparison detail::compare_named(const NamedTensors& actual,
                                                     const NamedTensors& expected,
                                                     const Tolerance& tolerance) {
  check_tolerance(tolerance);
  ContainerComparison result;
  result.options = default_options();
  std::multimap<std::string, at::Tensor> unmatched(actual.begin(), actual.end());
  for (const auto& [name, wanted] : expected) {
    const auto found = unmatched.lower_bound(name);
    if (found == unmatched.end() || found->first != name) {
      result.missing.push_back(name);
      continue;
    }
    ++result.compared;
    Comparison entry;
    const Obstacle obstacle = compare_values(entry, found->second, wanted, tolerance);
    if (obstacle.cause != Obstacle::Cause::None || entry.mismatches > 0) {
      entry.name = name;
      explain(entry, obstacle, found->second, wanted);
      result.differing.push_back(std::move(entry));
    }
    unmatched.erase(found);
  }
  for (const auto& entry : unmatched) result.extra.push_back(entry.first);
  return result;
}

}  // namespace lovely
