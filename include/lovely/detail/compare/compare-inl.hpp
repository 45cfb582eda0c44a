// The definitions of what lovely/compare.hpp declares.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/compare.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/compare/values.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/inspect/batch.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/walk/join.hpp"
#include "lovely/detail/walk/value_difference.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline std::string problem_text(const Obstacle& obstacle, const Summary& actual,
                                const Summary& expected) {
  const std::string state = state_text(obstacle.state, obstacle.reason, false);
  switch (obstacle.cause) {
    case Obstacle::Cause::None:
      break;
    case Obstacle::Cause::BothUndefined:
      return "both are undefined";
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

/// Slices and the verbose form need all of `summarize`.
inline bool can_batch_summaries(const Options& options) {
  return options.depth <= 0 && !options.verbose;
}

/// Adds what a reader needs to the numbers. `tensors` has the two of each pair.
inline std::vector<Comparison> explained(std::vector<JudgedPair> pairs, const Tensors& tensors,
                                         const Options& options) {
  // Judging a large pair has taken more memory than this.
  constexpr int64_t kScratch = int64_t{128} << 20;
  std::vector<Summary> summaries;
  if (!can_batch_summaries(options)) {
    for (const at::Tensor& t : tensors) summaries.push_back(summarize(t, options));
  } else {
    summaries = inspect_all(tensors, kAutograd | (options.verbose_grad ? kGradient : 0),
                            [&](std::vector<Subject>& subjects) {
                              for (size_t i = 0; i < subjects.size(); ++i)
                                subjects[i].first_pass = std::move(pairs[i / 2].passes[i % 2]);
                              return summaries_of(subjects, options, kScratch);
                            });
  }
  std::vector<Comparison> results;
  for (size_t i = 0; i < pairs.size(); ++i) {
    Comparison& result = results.emplace_back(std::move(pairs[i].result));
    result.options = options;
    result.actual = std::move(summaries[2 * i]);
    result.expected = std::move(summaries[2 * i + 1]);
    result.problem = problem_text(pairs[i].obstacle, result.actual, result.expected);
  }
  return results;
}

inline void add_tensor_pairs(ContainerComparison& result,
                             const std::vector<Join::TensorPair>& pairs,
                             const Tolerance& tolerance) {
  Tensors tensors;
  for (const Join::TensorPair& pair : pairs)
    tensors.insert(tensors.end(), {pair.actual->tensor, pair.expected->tensor});
  std::vector<JudgedPair> judged = compare_values(tensors, tolerance, ShownIfClose::Nothing);
  std::vector<JudgedPair> differing;
  tensors.clear();
  for (size_t i = 0; i < pairs.size(); ++i) {
    const std::string& name = pairs[i].expected->name;
    if (judged[i].obstacle.cause == Obstacle::Cause::BothUndefined) {
      result.not_compared.push_back({name, problem_text(judged[i].obstacle, {}, {})});
      continue;
    }
    ++result.compared;
    if (judged[i].is_close()) continue;
    differing.emplace_back(std::move(judged[i])).result.name = name;
    tensors.insert(tensors.end(), {pairs[i].actual->tensor, pairs[i].expected->tensor});
  }
  result.differing = explained(std::move(differing), tensors, result.options);
}

inline void add_value_pair(ContainerComparison& result, const Join::ValuePair& pair,
                           const Tolerance& tolerance) {
  const ValueTolerance usual;
  const auto difference =
      difference_of(pair, {tolerance.rtol.value_or(usual.rtol), tolerance.atol.value_or(usual.atol),
                           tolerance.equal_nan});
  if (difference || !pair.actual.isNone()) ++result.compared_values;
  if (!difference) return;
  Comparison& entry = result.differing.emplace_back();
  entry.name = pair.name;
  entry.problem = "it is " + *difference;
  entry.options = result.options;
  entry.is_plain_value = true;
}

/// Whether equal numbers and strings are all that there is to a value. An optimizer without a state
/// has only those in its state dict.
inline bool is_all_plain(const Contents& contents) {
  return contents.unseen.empty() && !contents.has_own_module &&
         std::all_of(contents.tensors.begin(), contents.tensors.end(),
                     [](const NamedTensor& named) { return named.number.has_value(); });
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                              const Tolerance& tolerance) {
  return compare(actual, expected, tolerance, default_options());
}

LOVELY_API Comparison compare(const at::Tensor& actual, const at::Tensor& expected,
                              const Tolerance& tolerance, const Options& options) {
  detail::check_tolerance(tolerance);
  const Options shown = detail::report_options("compare", options);
  const detail::Tensors both{actual, expected};
  const auto if_close = detail::can_batch_summaries(shown)
                            ? detail::ShownIfClose::ErrorsAndSummaries
                            : detail::ShownIfClose::Errors;
  return std::move(
      detail::explained(detail::compare_values(both, tolerance, if_close), both, shown)[0]);
}

LOVELY_API ContainerComparison detail::compare_contents(const Contents& actual,
                                                        const Contents& expected,
                                                        const Tolerance& tolerance,
                                                        const Options& options) {
  check_tolerance(tolerance);
  ContainerComparison result;
  result.options = report_options("compare", options);
  const DefaultFloatEnvironment environment;
  Join join = join_by_key(actual, expected,
                          {tolerance.ignore_missing, tolerance.ignore_extra, tolerance.ignore});
  result.missing = std::move(join.missing);
  result.extra = std::move(join.extra);
  result.unchecked = std::move(join.unchecked);
  result.not_compared = std::move(join.not_compared);
  std::vector<Join::TensorPair> tensors;
  for (const Join::TensorPair& pair : join.tensors) {
    if (const auto numbers = as_optimizer_numbers(pair)) {
      join.values.push_back(*numbers);
    } else {
      tensors.push_back(pair);
    }
  }
  add_tensor_pairs(result, tensors, tolerance);
  for (const Join::ValuePair& pair : join.values) add_value_pair(result, pair, tolerance);
  if (join.prefixes) {
    result.hint =
        fmt::format("{} would match but for a prefix: \"{}\" in actual, and \"{}\" in expected",
                    counted(static_cast<int64_t>(join.prefixes->matches), "key"),
                    join.prefixes->ours, join.prefixes->theirs);
  }
  const bool needs_no_tensor = result.compared_values > 0
                                   ? is_all_plain(actual) && is_all_plain(expected)
                                   : actual.is_empty() && expected.is_empty();
  if (result.compared == 0 && !needs_no_tensor) result.problem = "no tensor was compared";
  return result;
}

}  // namespace lovely
