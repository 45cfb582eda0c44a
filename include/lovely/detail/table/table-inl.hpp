// The definitions of what lovely/table.hpp declares.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/table/alarm.hpp"
#include "lovely/detail/table/totals.hpp"
#include "lovely/summary.hpp"
#include "lovely/table.hpp"

LOVELY_BEGIN_DETAIL

/// Keeps the `count` most alarming rows, in the order that they had.
inline void keep_most_telling(std::vector<Table::Row>& rows, int64_t count, bool gradients) {
  if (static_cast<int64_t>(rows.size()) <= count) return;
  std::vector<std::pair<int, size_t>> order;
  for (size_t i = 0; i < rows.size(); ++i)
    order.emplace_back(-static_cast<int>(alarm_of(rows[i].summary, gradients)), i);
  std::sort(order.begin(), order.end());
  order.resize(static_cast<size_t>(count));
  std::sort(order.begin(), order.end(), [](auto a, auto b) { return a.second < b.second; });
  std::vector<Table::Row> kept;
  kept.reserve(order.size());
  for (const auto& entry : order) kept.push_back(std::move(rows[entry.second]));
  rows = std::move(kept);
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Table detail::table_of(const NamedTensors& tensors, const TableOptions& options) {
  check_at_least("table", "max_rows", options.max_rows, 0);
  check_at_least("table", "width", options.width.value_or(kNarrowestTable), kNarrowestTable);
  Table table;
  table.width = options.width;
  table.options = default_options();
  Options per_row = table.options;
  per_row.depth = 0;
  per_row.plain = per_row.verbose = false;
  Totals totals;
  for (const auto& [name, t] : tensors) {
    std::string tied_to = totals.add(name, t);
    table.has_gradients |= inspect(t, kAutograd, [](const Subject& subject) {
      return subject.autograd.is_leaf_with_gradient;
    });
    if (name.find(options.contains) == std::string::npos) continue;
    Summary summary = summarize(t, per_row);
    if (options.filter && !options.filter(name, summary)) continue;
    table.rows.push_back({name, std::move(summary), std::move(tied_to)});
  }
  keep_most_telling(table.rows, options.max_rows, table.has_gradients);
  table.omitted_rows = static_cast<int64_t>(tensors.size() - table.rows.size());
  table.total_elements = totals.elements();
  table.total_bytes = totals.bytes();
  return table;
}

}  // namespace lovely
