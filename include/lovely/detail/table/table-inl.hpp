// The definitions of what lovely/table.hpp declares.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/inspect/batch.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/settings.hpp"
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

/// A module's children follow it.
inline void put_modes(Table& table, const std::vector<NamedModule>& modules) {
  if (modules.empty()) return;
  table.is_training = modules[0].is_training();
  std::vector<std::string>& others = table.in_other_mode;
  for (const NamedModule& module : modules) {
    if (module.is_training() != table.is_training &&
        (others.empty() || module.path.rfind(others.back() + '.', 0) != 0))
      others.push_back(module.path);
  }
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Table detail::table_of(const Contents& contents, const TableOptions& table_options,
                                  const Options& options) {
  check_at_least("table", "max_rows", table_options.max_rows, 0);
  check_at_least("table", "width", table_options.width.value_or(kNarrowestTable), kNarrowestTable);
  Table table;
  table.width = table_options.width;
  table.options = report_options("table", options);
  table.not_shown = contents.unseen;
  put_modes(table, contents.modules);
  Options per_row = table.options;
  per_row.depth = 0;
  per_row.verbose = false;
  Totals totals;
  std::vector<Table::Row> rows;
  std::vector<at::Tensor> tensors;
  std::vector<at::Tensor> on_devices;
  const auto is_on_a_device = [](const at::Tensor& t) { return t.defined() && !t.is_cpu(); };
  for (const NamedTensor& named : contents.tensors) {
    std::string tied_to = totals.add(named);
    table.has_gradients |= inspect(named.tensor, kAutograd, [](const Subject& subject) {
      return subject.autograd.is_leaf_with_gradient;
    });
    if (named.name.find(table_options.contains) == std::string::npos) continue;
    rows.push_back({named.name, {}, std::move(tied_to)});
    tensors.push_back(named.tensor);
    if (is_on_a_device(named.tensor)) on_devices.push_back(named.tensor);
  }
  std::vector<Summary> summaries =
      inspect_all(on_devices, kAutograd | (options.verbose_grad ? kGradient : 0),
                  [&](std::vector<Subject>& subjects) { return summaries_of(subjects, per_row); });
  auto next = summaries.begin();
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].summary =
        is_on_a_device(tensors[i]) ? std::move(*next++) : summarize(tensors[i], per_row);
    if (!table_options.filter || table_options.filter(rows[i].name, rows[i].summary))
      table.rows.push_back(std::move(rows[i]));
  }
  keep_most_telling(table.rows, table_options.max_rows, table.has_gradients);
  table.omitted_rows = static_cast<int64_t>(contents.tensors.size() - table.rows.size());
  totals.put_in(table);
  return table;
}
}  // namespace lovely
