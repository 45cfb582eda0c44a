// Finds the repeated blocks among the rows of a report. `Row` is that of a LayerReport, whose
// header includes this one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/summary_queries.hpp"

LOVELY_BEGIN_DETAIL

/// A mask's -Inf is no trouble, but a gradient's is.
inline bool is_broken(const Summary& summary, bool may_be_masked) {
  return summary.state == Summary::State::Unreadable || has_nan(summary) || is_all_zeros(summary) ||
         (has_inf(summary) &&
          (!may_be_masked || summary.stats->pos_inf > 0 || summary.stats->finite == 0));
}

/// Equal for the same layer of two blocks.
template <class Row>
size_t signature_of(const Row& row) {
  std::string text = row.site.module;
  text.erase(std::remove_if(text.begin(), text.end(), [](char c) { return '0' <= c && c <= '9'; }),
             text.end());
  for (const std::string& op : row.operators) text += ' ' + op;
  return std::hash<std::string>()(text + shape_text(row.output.shape) + (row.grad ? "+" : ""));
}

/// For each row, whether it repeats one of the first block, and is not in the last. A row that is
/// broken, or follows the last broken gradient, is never folded. Nor is one whose values or
/// gradient are ten times as large or as small as those one block before.
template <class Row>
std::vector<bool> folded_rows(const std::vector<Row>& rows) {
  constexpr size_t kLongestBlock = 256;
  constexpr size_t kFewestBlocks = 4;
  std::vector<size_t> signatures;
  signatures.reserve(rows.size());
  for (const Row& row : rows) signatures.push_back(signature_of(row));
  const auto has_jumped = [](const Summary& now, const Summary& before) {
    if (!now.stats || !before.stats) return false;
    const double size = root_mean_square(*now.stats);
    const double earlier = root_mean_square(*before.stats);
    return size > 10 * earlier || earlier > 10 * size;
  };
  const auto is_troubled = [&](size_t i, size_t period) {
    const Row& row = rows[i];
    const Row& before = rows[i - period];
    return is_broken(row.output, has_inf(before.output)) || has_jumped(row.output, before.output) ||
           (row.grad && (is_broken(*row.grad, false) || has_jumped(*row.grad, *before.grad))) ||
           (rows[i - 1].grad && has_nan_or_inf(*rows[i - 1].grad));
  };

  std::vector<bool> folded(rows.size());
  for (size_t start = 0; start < rows.size();) {
    size_t period = 0;
    size_t end = start + 1;
    for (size_t length = 1;
         length <= kLongestBlock && start + kFewestBlocks * length <= rows.size(); ++length) {
      if (period > 0 && length % period == 0 && start + 2 * length <= end)
        continue;  // The same run.
      size_t reach = start + length;
      while (reach < rows.size() && signatures[reach] == signatures[reach - length]) ++reach;
      reach -= (reach - start) % length;
      if (reach - start >= kFewestBlocks * length && reach > end + period) {
        period = length;
        end = reach;
      }
    }
    for (size_t i = start + period; period > 0 && i + period < end; ++i)
      folded[i] = !is_troubled(i, period);
    start = end;
  }
  return folded;
}

LOVELY_END_DETAIL
