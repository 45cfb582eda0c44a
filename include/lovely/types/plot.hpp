// The settings and the result of `plot`. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/number.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"

namespace lovely {

/// Settings of `plot`.
struct PlotOptions {
  /// What lies in the middle of the axis, which always covers every finite value.
  enum class Center { Range, Zero, Mean };

  /// From 1 to the width. Unset: one for each column, or a whole number of integers in each.
  std::optional<int> bins = std::nullopt;
  /// In columns, from 20 to 1000. Unset: that of the terminal on standard output, else 80.
  std::optional<int> width = std::nullopt;
  /// In rows, from 1 to 100.
  int height = 8;
  bool log_counts = false;
  bool skip_zeros = false;
  Center center = Center::Range;
};

/// What `plot` returns. It holds no tensor.
struct Plot {
  Summary summary;
  /// The ends of the axis.
  Number low;
  Number high;
  /// Equal bins, closed on the left, the last on both sides. Empty if no value is finite.
  std::vector<int64_t> counts;
  /// As given, with the width and the bins filled in.
  PlotOptions plot_options;
  /// How to print it.
  Options options;
};

/// The line, the bars, and an axis with marks for min, max, μ and ±σ.
[[nodiscard]] LOVELY_API std::string to_string(const Plot& plot);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const Plot& plot);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Plot& plot);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Plot)

#if LOVELY_DEFINITIONS
#include "lovely/detail/plot/json-inl.hpp"
#include "lovely/detail/plot/text-inl.hpp"
#endif
