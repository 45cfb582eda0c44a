// A summary as text: to_string, operator<< and fmt.
#pragma once

#include <iosfwd>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/format/ansi.hpp"
#include "lovely/summary.hpp"

namespace lovely {

/// The text of the summary's formatter; uncoloured unless the option `color` is true.
/// Called from inside a formatter it gives the built-in line, which that formatter can decorate.
LOVELY_API std::string to_string(const Summary& summary);

/// Writes that text in one piece, whatever the stream's flags and locale. With `color` unset it is
/// coloured on a standard stream that is a terminal.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Summary& summary);

/// The range, moments and flags, as the line shows them under the built-in options.
LOVELY_API std::string to_string(const Stats& stats);

/// Writes that text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Stats& stats);

/// The shortest text that reads back as the same value.
LOVELY_API std::string to_string(Number number);

/// Writes that text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, Number number);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::Stats> : lovely::detail::FormatsAsString<lovely::Stats> {};
template <>
struct fmt::formatter<lovely::Number> : lovely::detail::FormatsAsString<lovely::Number> {};
template <>
struct fmt::formatter<lovely::Summary> : lovely::detail::FormatsAsString<lovely::Summary> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/terminal.hpp"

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

LOVELY_API std::string to_string(const Stats& stats) {
  const detail::DefaultFloatEnvironment environment;
  return detail::LineWriter(Options{}, Theme::blank()).contents(stats);
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Stats& stats) {
  return detail::write_text(stream, to_string(stats));
}

LOVELY_API std::string to_string(Number number) { return detail::exact_text(number); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, Number number) {
  return detail::write_text(stream, to_string(number));
}

}  // namespace lovely
#endif
