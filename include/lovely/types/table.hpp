// The settings and the result of `table`. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/skipped.hpp"

namespace lovely {

/// Settings of `table`.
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
  /// Of all rows, shown or not. Tied weights and shared storage count once. Both saturate.
  int64_t total_elements = 0;
  uint64_t total_bytes = 0;
  /// Some tensor, shown or not, has a gradient; so one that has none stands out.
  bool has_gradients = false;
  /// How to print it.
  std::optional<int> width;
  Options options;
  /// The elements in the parameters and in the buffers of modules, and in all leaves that require
  /// a gradient. They are counted as the total is.
  int64_t parameter_elements = 0;
  int64_t buffer_elements = 0;
  int64_t trainable_elements = 0;
  /// What could not be looked into.
  std::vector<Skipped> not_shown = {};
  /// For a module: whether it is in training mode, and the outermost modules in it that are not as
  /// it is.
  std::optional<bool> is_training = std::nullopt;
  std::vector<std::string> in_other_mode = {};
};

/// Aligned rows under a header, and the totals.
[[nodiscard]] LOVELY_API std::string to_string(const Table& table);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const Table& table);

/// Writes the text, coloured as a summary is, and no wider than the terminal.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Table& table);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Table)

#if LOVELY_DEFINITIONS
#include "lovely/detail/table/json-inl.hpp"
#include "lovely/detail/table/text-inl.hpp"
#endif
