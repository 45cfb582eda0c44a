// A large histogram in the terminal.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/summarize.hpp"

namespace lovely {

/// Settings of `plot`. Those of its summary line are the default options.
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

/// A histogram of every finite value, under the summary line.
///
///     std::cout << lovely::plot(weights, {.log_counts = true}) << '\n';
///
/// Counts on the tensor's device, and reads it once for every nine bins. Deterministic. Any tensor
/// will do; throws c10::Error if an option is out of range.
LOVELY_API Plot plot(const at::Tensor& t, const PlotOptions& options = {});

/// The line, the bars, and an axis with marks for min, max, μ and ±σ.
LOVELY_API std::string to_string(const Plot& plot);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Plot& plot);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::Plot> : lovely::detail::FormatsAsString<lovely::Plot> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/plot_text.hpp"
#include "lovely/detail/plot.hpp"

namespace lovely {

LOVELY_API Plot plot(const at::Tensor& t, const PlotOptions& options) {
  const std::optional<detail::TerminalSize> terminal = detail::terminal_size(std::cout);
  const int width = options.width.value_or(
      std::clamp(std::max(terminal ? terminal->columns : 80, options.bins.value_or(0)), 20, 1000));
  detail::check_between("plot", "width", width, 20, 1000);
  detail::check_between("plot", "bins", options.bins.value_or(width), 1, width);
  detail::check_between("plot", "height", options.height, 1, 100);
  Plot result{summarize(t), {}, {}, {}, options, default_options()};
  result.plot_options.width = width;
  detail::count_bins(t, result);
  return result;
}

LOVELY_API std::string to_string(const Plot& plot) { return detail::plot_text(plot); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Plot& plot) {
  return detail::write_colored(stream, plot);
}

}  // namespace lovely
#endif
