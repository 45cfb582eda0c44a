// What to show, and how. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "lovely/version.hpp"

namespace lovely {

struct Summary;

/// Any callable that turns a summary into text. It may be called from several threads at once.
using Formatter = std::function<std::string(const Summary&)>;

/// How `repr` prints values; the same settings as Python's `torch.set_printoptions`.
struct PrintOptions {
  /// Decimals of a float, 0 to 100.
  int precision = 4;
  /// A tensor with more elements than this shows only its edges.
  int64_t threshold = 1000;
  /// Elements at each end of a dimension that is cut short.
  int64_t edgeitems = 3;
  /// Where lines wrap.
  int linewidth = 80;
  /// Forces scientific notation on or off.
  std::optional<bool> sci_mode = std::nullopt;
};

/// Settings of `summarize`. Passed to a call, they replace the defaults as a whole;
/// `options_with` changes just one of those.
struct Options {
  /// Decimals of a float, 0 to 100.
  int precision = 3;
  /// Magnitudes below 10^threshold_min or above 10^threshold_max use scientific notation.
  int threshold_min = -4;
  int threshold_max = 3;
  /// Forces scientific notation on or off.
  std::optional<bool> sci_mode = std::nullopt;
  /// The histogram costs a second read of the data.
  bool show_histogram = true;
  /// Off, a gradient is not read and shows as `grad*`.
  bool verbose_grad = true;
  /// The size shows from this many bytes up.
  int64_t show_mem_above = 1024;
  /// Unset: on when streaming to a standard stream that is a terminal.
  std::optional<bool> color = std::nullopt;
  /// The same facts in 7-bit characters.
  bool ascii = false;
  /// Levels of slices along the first dimension to summarise as well.
  int depth = 0;
  /// The most slices to show on a level.
  int deeper_width = 9;
  /// Spaces for each level of slices.
  int indent = 2;
  /// Adds the values below the line, as `repr` prints them.
  bool verbose = false;
  /// Prints those values in place of the line.
  bool plain = false;
  /// Settings for `verbose` and `plain`.
  PrintOptions print = {};
  /// Replaces the built-in `AnsiFormatter`.
  Formatter formatter = nullptr;
  /// Whether CUDA tensors use the fused kernel. Unset: the library's choice, which is no.
  std::optional<bool> cuda_kernel = std::nullopt;
  /// Adds how many values each flag stands for, and the share of zeros.
  bool show_counts = false;
};

}  // namespace lovely
