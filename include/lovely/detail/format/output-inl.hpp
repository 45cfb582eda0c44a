// The definitions of what lovely/format/output.hpp declares.
#pragma once

#include <string>

#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/format/output.hpp"
#include "lovely/format/theme.hpp"

namespace lovely::detail {

LOVELY_SHARED bool& inside_formatter() {
  thread_local bool inside = false;
  return inside;
}

}  // namespace lovely::detail

namespace lovely {

LOVELY_API std::string to_string(const Summary& summary) {
  if (!summary.options.formatter || detail::inside_formatter()) return AnsiFormatter{}(summary);
  struct Scope {
    Scope() { detail::inside_formatter() = true; }
    ~Scope() { detail::inside_formatter() = false; }
  } const scope;
  return summary.options.formatter(summary);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Summary& summary) {
  return detail::write_colored(stream, summary);
}

LOVELY_API std::string to_string(const Stats& stats) { return to_string(stats, Options()); }

LOVELY_API std::string to_string(const Stats& stats, const Options& options) {
  const detail::DefaultFloatEnvironment environment;
  return detail::LineWriter(options, Theme::blank()).contents(stats);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Stats& stats) {
  return detail::write_text(stream, to_string(stats));
}

LOVELY_API std::string to_string(Number number) { return detail::exact_text(number); }

LOVELY_API std::string to_string(Number number, const Options& options) {
  const detail::DefaultFloatEnvironment environment;
  return detail::NumberWriter(options)(number);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, Number number) {
  return detail::write_text(stream, to_string(number));
}

}  // namespace lovely
