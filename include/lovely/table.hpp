// All the tensors of a model or a container, a row each.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/named_tensors.hpp"
#include "lovely/summarize.hpp"

namespace lovely {

/// Settings of `table`. Those of each row's summary are the default options.
struct TableOptions {
  /// Only names that contain this.
  std::string contains = {};
  /// Only rows for which this is true.
  std::function<bool(const std::string& name, const Summary& summary)> filter = nullptr;
  /// Beyond this many, rows without a warning are left out first.
  int64_t max_rows = 200;
  /// In columns, from 40. Unset: the terminal's when streaming to one, else no limit.
  std::optional<int> width = std::nullopt;
};

/// What `table` returns. It holds no tensor.
struct Table {
  struct Row {
    std::string name;
    Summary summary;
    /// The name of an earlier row that is the same tensor, or "".
    std::string tied_to;
  };

  std::vector<Row> rows;
  /// Left out by the filters or by `max_rows`.
  int64_t omitted_rows = 0;
  /// Of all rows, shown or not. Tied weights and shared storage count once.
  int64_t total_elements = 0;
  uint64_t total_bytes = 0;
  /// Some tensor, shown or not, has a gradient; so one that has none stands out.
  bool has_gradients = false;
  /// How to print it.
  std::optional<int> width;
  Options options;
};

namespace detail {
LOVELY_API Table table_of(const NamedTensors& tensors, const TableOptions& options);
}

/// Summarizes each parameter and buffer of an nn::Module or a TorchScript module, or each tensor of
/// a nested value.
///
///     std::cout << lovely::table(model, {.contains = "attn"}) << '\n';
///
/// Costs one `summarize` for each name that passes `contains`. Throws c10::Error if an option is
/// out of range.
template <class T>
Table table(const T& value, const TableOptions& options = {}) {
  return detail::table_of(detail::named_tensors("table", value), options);
}

/// Aligned rows under a header, and the totals.
LOVELY_API std::string to_string(const Table& table);

/// One strict JSON object, keyed by the names of the fields.
LOVELY_API std::string to_json(const Table& table);

/// Writes the text, coloured as a summary is, and no wider than the terminal.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Table& table);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::Table> : lovely::detail::FormatsAsString<lovely::Table> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/table_text.hpp"
#include "lovely/detail/table.hpp"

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
    table.has_gradients |= t.defined() && t.is_leaf() && t.grad().defined();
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

LOVELY_API std::string to_string(const Table& table) { return detail::TableWriter(table).text(); }

LOVELY_API std::string to_json(const Table& table) { return detail::table_json(table).text; }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Table& table) {
  const std::optional<detail::TerminalSize> terminal = detail::terminal_size(stream);
  if (table.width || !terminal) return detail::write_colored(stream, table);
  Table fitted = table;
  fitted.width = std::max(terminal->columns, detail::kNarrowestTable);
  return detail::write_colored(stream, fitted);
}

}  // namespace lovely
#endif
