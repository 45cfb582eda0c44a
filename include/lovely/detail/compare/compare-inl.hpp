// The definitions of what lovely/compare.hpp declares.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lovely/compare.hpp"
#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/compare/values.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/prefixes.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/inspect/settings.hpp"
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

/// Adds what a reader needs to the numbers.
inline void explain(Comparison& result, const Obstacle& obstacle, const at::Tensor& actual,
                    const at::Tensor& expected, const Tolerance& tolerance,
                    const Options& options) {
  result.options = options;
  result.actual = summarize(actual, options);
  result.expected = summarize(expected, options);
  result.problem = problem_text(obstacle, result.actual, result.expected);
  if ((result.mismatches > 0 || obstacle.cause == Obstacle::Cause::Shapes) &&
      is_transpose(actual, expected, tolerance))
    result.hint = "actual is the transpose of expected";
}

/// Notes a tensor that `other` lacks. A state dict is not at fault for lacking a script's extras.
inline void add_unmatched(ContainerComparison& result, std::vector<std::string>& names,
                          const NamedTensor& lone, const Contents& other) {
  if (lone.role == NamedTensor::Role::ScriptExtra && !other.has_script_module) {
    result.not_compared.push_back({lone.name, "only the TorchScript module has it"});
  } else {
    names.push_back(lone.name);
  }
}

inline void ignore_keys(ContainerComparison& result, std::vector<std::string>& names,
                        const char* reason) {
  for (std::string& name : std::exchange(names, {}))
    result.not_compared.push_back({std::move(name), reason});
}

inline std::string prefix_hint(const ContainerComparison& result) {
  const std::optional<PrefixPair> found = differing_prefixes(result.extra, result.missing);
  if (!found) return "";
  return fmt::format("{} would match but for a prefix: \"{}\" in actual, and \"{}\" in expected",
                     counted(static_cast<int64_t>(found->matches), "key"), found->ours,
                     found->theirs);
}

/// Adds the opaque leaves of `side` at whose place `other` has nothing that could hold a tensor.
inline void add_lone_leaves(std::vector<std::string>& names, const Contents& side,
                            const Contents& other) {
  if (side.opaque.empty()) return;
  std::set<std::string> hiding;
  for (const Skipped& leaf : other.unseen) hiding.insert(leaf.name);
  std::set<std::string> taken = hiding;
  for (const NamedTensor& named : other.tensors) taken.insert(named.name);
  for (const std::string& name : side.opaque) {
    const auto below = taken.lower_bound(name + '.');
    bool is_there = name.empty() || hiding.count("") + taken.count(name) > 0 ||
                    (below != taken.end() && below->rfind(name + '.', 0) == 0);
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      is_there |= hiding.count(name.substr(0, dot)) > 0;
    if (!is_there) names.push_back(name);
  }
}

/// A leaf that both sides have is listed once.
inline void add_unseen_leaves(ContainerComparison& result, const Contents& actual,
                              const Contents& expected) {
  std::set<std::pair<std::string, std::string>> listed;
  for (const Contents* side : {&expected, &actual}) {
    for (const Skipped& leaf : side->unseen) {
      if (listed.emplace(leaf.name, leaf.reason).second) result.not_compared.push_back(leaf);
    }
  }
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
  Comparison result;
  const detail::Obstacle obstacle = detail::compare_values(result, actual, expected, tolerance);
  detail::explain(result, obstacle, actual, expected, tolerance, shown);
  return result;
}

LOVELY_API ContainerComparison detail::compare_contents(const Contents& actual,
                                                        const Contents& expected,
                                                        const Tolerance& tolerance,
                                                        const Options& options) {
  check_tolerance(tolerance);
  ContainerComparison result;
  result.options = report_options("compare", options);
  add_unseen_leaves(result, actual, expected);
  std::multimap<std::string, const NamedTensor*> unmatched;
  for (const NamedTensor& given : actual.tensors) unmatched.emplace(given.name, &given);
  for (const NamedTensor& wanted : expected.tensors) {
    const auto found = unmatched.lower_bound(wanted.name);
    if (found == unmatched.end() || found->first != wanted.name) {
      add_unmatched(result, result.missing, wanted, actual);
      continue;
    }
    const at::Tensor& given = found->second->tensor;
    unmatched.erase(found);
    Comparison entry;
    const Obstacle obstacle = compare_values(entry, given, wanted.tensor, tolerance);
    if (obstacle.cause == Obstacle::Cause::BothUndefined) {
      result.not_compared.push_back({wanted.name, problem_text(obstacle, {}, {})});
      continue;
    }
    ++result.compared;
    if (obstacle.cause != Obstacle::Cause::None || entry.mismatches > 0) {
      entry.name = wanted.name;
      explain(entry, obstacle, given, wanted.tensor, tolerance, result.options);
      result.differing.push_back(std::move(entry));
    }
  }
  for (const auto& entry : unmatched) add_unmatched(result, result.extra, *entry.second, expected);
  add_lone_leaves(result.missing, expected, actual);
  add_lone_leaves(result.extra, actual, expected);
  result.hint = prefix_hint(result);
  if (tolerance.ignore_missing) ignore_keys(result, result.missing, "missing, and ignored");
  if (tolerance.ignore_extra) ignore_keys(result, result.extra, "extra, and ignored");
  if (result.compared == 0 && !(actual.is_empty() && expected.is_empty()))
    result.problem = "no tensor was compared";
  return result;
}
}  // namespace lovely
