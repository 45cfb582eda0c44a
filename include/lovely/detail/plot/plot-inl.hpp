// The definitions of what lovely/plot.hpp declares.
#pragma once

#include <algorithm>
#include <iostream>
#include <optional>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/plot/counts.hpp"
#include "lovely/plot.hpp"

namespace lovely {

LOVELY_API Plot plot(const at::Tensor& t, const PlotOptions& options) {
  return plot(t, options, default_options());
}

LOVELY_API Plot plot(const at::Tensor& t, const PlotOptions& plot_options, const Options& options) {
  const std::optional<detail::TerminalSize> terminal = detail::terminal_size(std::cout);
  const int width = plot_options.width.value_or(std::clamp(
      std::max(terminal ? terminal->columns : 80, plot_options.bins.value_or(0)), 20, 1000));
  detail::check_between("plot", "width", width, 20, 1000);
  detail::check_between("plot", "bins", plot_options.bins.value_or(width), 1, width);
  detail::check_between("plot", "height", plot_options.height, 1, 100);
  const Options shown = detail::report_options("plot", options);
  Plot result{{}, {}, {}, {}, plot_options, shown};
  result.plot_options.width = width;
  detail::fill_plot(result, t);
  return result;
}

}  // namespace lovely
