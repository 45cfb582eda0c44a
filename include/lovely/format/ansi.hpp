// The built-in formatter.
#pragma once

#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/format/theme.hpp"
#include "lovely/summary.hpp"

namespace lovely {

/// Prints the summary line, in the theme's colours when colour is on.
///
///     options.formatter = lovely::AnsiFormatter{my_theme};
struct AnsiFormatter {
  Theme theme = {};

  /// The line, then any values and slices on lines of their own; no final newline.
  LOVELY_API std::string operator()(const Summary& summary) const;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/ansi-inl.hpp"
#endif
