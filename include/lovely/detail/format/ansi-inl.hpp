// The definitions of what lovely/format/ansi.hpp declares.
#pragma once

#include <string>

#include "lovely/detail/format/line.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/format/ansi.hpp"

namespace lovely {

LOVELY_API std::string AnsiFormatter::operator()(const Summary& summary) const {
  const detail::DefaultFloatEnvironment environment;
  const Theme blank = Theme::blank();
  const Options& options = summary.options;
  return detail::LineWriter(options, options.color.value_or(false) ? theme : blank).text(summary);
}

}  // namespace lovely
