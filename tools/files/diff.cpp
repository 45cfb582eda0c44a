// `lovely diff`
#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <lovely/compare.hpp>
#include <lovely/detail/format/grid.hpp>
#include <map>
#include <tuple>
#include <utility>

#include "jobs.hpp"
#include "progress.hpp"

namespace lovely::command {
namespace {

Tolerance tolerance_for(const Request& request) {
  const auto& diff = request.diff;
  const auto given_or_none = [&](std::optional<double> given) {
    return given || diff.is_close_enough ? given : 0.0;
  };
  return {given_or_none(diff.rtol), given_or_none(diff.atol), diff.equal_nan, !diff.any_dtype,
          diff.ignore_missing,      diff.ignore_extra,        diff.ignored};
}

/// A new NaN is the largest change, and then one that leaves no values to compare.
auto size_of_change(const Comparison& entry) {
  const double error = entry.relative_l2.value_or(INFINITY);
  return std::tuple(!entry.is_plain_value, entry.nan_mismatches + entry.inf_mismatches > 0,
                    std::isnan(error) ? INFINITY : error);
}

std::string changes_text(const ContainerComparison& result, size_t top) {
  using detail::Grid;
  detail::Report report(result.options);
  Grid grid({{"name"}, {"relative", true}, {"largest", true}, {"differ", true}, {""}});
  for (size_t i = 0; i < std::min(top, result.differing.size()); ++i) {
    const Comparison& entry = result.differing[i];
    std::string remark = report.name(entry.problem.empty() ? entry.hint : entry.problem);
    if (entry.nan_mismatches + entry.inf_mismatches > 0)
      remark = entry.nan_mismatches > 0 ? "NaN!" : "Inf!";
    grid.add_row(
        {{report.path(entry.name)},
         {entry.relative_l2 ? detail::decimal_text(*entry.relative_l2, 1, true) : ""},
         {entry.worst_absolute ? detail::decimal_text(entry.worst_absolute->error, 1, true) : ""},
         {entry.compared > 0 ? detail::share_text(entry.mismatches, entry.compared) : ""},
         {remark, true}});
  }
  if (result.differing.size() > top)
    grid.add_note("... and " + std::to_string(result.differing.size() - top) + " more; see --top");
  grid.write(report);
  return report.text();
}

/// The library's text shows the first changes only, so this takes the rest of it: the names that
/// one side lacks, and the verdict.
std::string verdict_text(ContainerComparison result) {
  const std::string all = to_string(result);
  result.differing.clear();
  result.unchecked.clear();
  const std::string rest = to_string(result);
  return rest.substr(0, rest.rfind('\n') + 1) + all.substr(all.rfind('\n') + 1);
}

/// `compare` lets a checkpoint have numbers that a model lacks, but two files differ by them.
void count_lone_values(ContainerComparison& result, const Request& request) {
  for (Skipped& item : std::exchange(result.not_compared, {})) {
    const bool is_extra = item.reason == "only actual has this value" && !request.diff.ignore_extra;
    const bool is_missing =
        item.reason == "only expected has this value" && !request.diff.ignore_missing;
    if (is_extra || is_missing) {
      (is_extra ? result.extra : result.missing).push_back(item.name);
    } else {
      result.not_compared.push_back(std::move(item));
    }
  }
}

int diff_files(const Request& request, bool names_file) {
  const auto open = [&](const std::string& path, const std::optional<std::string>& under) {
    Selection selection = request.selection;
    selection.under = under.value_or(selection.under);
    return open_selected(path, selection, Order::Natural);
  };
  const TensorFile newer = open(request.paths[0], request.diff.new_under);
  const TensorFile older = open(request.paths[1], request.diff.old_under);
  if (newer.size() + newer.metadata.size() == 0)
    require_a_match(older, request.paths[1], request.selection);
  ContainerComparison result = [&] {
    const Progress progress({&newer, &older});
    return compare(newer, older, tolerance_for(request));
  }();
  count_lone_values(result, request);
  std::stable_sort(result.differing.begin(), result.differing.end(),
                   [](const Comparison& a, const Comparison& b) {
                     return size_of_change(a) > size_of_change(b);
                   });
  if (request.as_json) {
    names_file ? print_of_file(result, request.paths[0], true) : print(result, true);
  } else {
    result.options.color = detail::wants_color(std::cout);
    if (!result.differing.empty()) std::cout << changes_text(result, request.diff.top) << '\n';
    std::cout << verdict_text(result) << '\n';
  }
  for (const Comparison& entry : result.differing) {
    for (const Summary* side : {&entry.actual, &entry.expected}) {
      if (side->state == Summary::State::Unreadable)
        return complain("cannot read " + detail::quoted_text(entry.name) + " in " +
                        detail::quoted_path(
                            std::filesystem::path(request.paths[side == &entry.actual ? 0 : 1])) +
                        ": " + side->reason);
    }
  }
  const bool differs =
      !result.differing.empty() || !result.missing.empty() || !result.extra.empty();
  if (!differs && !result.unchecked.empty())
    return complain("cannot compare " + detail::quoted_text(result.unchecked[0]) +
                    "; --ignore passes over it, and --only-tensors over all such");
  return result ? kFine : kDiffers;
}

}  // namespace

int print_diff(const Request& request) {
  namespace fs = std::filesystem;
  std::error_code unknown;
  if (!fs::is_directory(request.paths[0], unknown) || !fs::is_directory(request.paths[1], unknown))
    return diff_files(request, false);
  std::map<std::string, std::array<std::string, 2>> sides;
  std::vector<std::string> in_folders;
  for (size_t side = 0; side < 2; ++side) {
    const std::string& folder = request.paths[side];
    for (const fs::path file : files_behind(folder)) {
      // A folder's main model goes by the folder's name, also where others lie beside it.
      std::string name = file.lexically_relative(folder);
      if (is_main_model(file)) {
        const std::string parent = file.parent_path().lexically_relative(folder);
        if (sides[parent][side].empty()) name = parent;
      }
      sides[name][side] = file;
      if (file != folder) in_folders.push_back(file);
    }
  }
  const auto diff_pair = [&](const std::string& name, bool is_one_of_many) -> int {
    const auto& [ours, theirs] = sides.at(name);
    if (ours.empty() || theirs.empty())
      return complain("only one of the folders has " + detail::quoted_text(name)), kDiffers;
    Request of_file = request;
    of_file.paths = {ours, theirs};
    return diff_files(of_file, is_one_of_many);
  };
  if (sides.size() == 1 && sides.count(".") > 0) return diff_pair(".", false);
  std::vector<std::string> names;
  names.reserve(sides.size());
  for (const auto& side : sides) names.push_back(side.first);
  std::sort(names.begin(), names.end(), is_naturally_before);
  const int status = for_each_file(names, !request.as_json,
                                   [&](const std::string& name) { return diff_pair(name, true); });
  return std::max(status, complain_of_missing_shards(in_folders));
}

}  // namespace lovely::command
