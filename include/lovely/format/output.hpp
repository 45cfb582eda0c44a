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
[[nodiscard]] LOVELY_API std::string to_string(const Summary& summary);

/// Writes that text in one piece, whatever the stream's flags and locale. With `color` unset it is
/// coloured on a standard stream that is a terminal.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Summary& summary);

/// The range, moments and flags, as the line shows them under the built-in options.
[[nodiscard]] LOVELY_API std::string to_string(const Stats& stats);

/// The same under other options.
[[nodiscard]] LOVELY_API std::string to_string(const Stats& stats, const Options& options);

/// Writes that text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Stats& stats);

/// The shortest text that reads back as the same value.
[[nodiscard]] LOVELY_API std::string to_string(Number number);

/// The number as the line shows it under these options.
[[nodiscard]] LOVELY_API std::string to_string(Number number, const Options& options);

/// Writes that text.
LOVELY_API std::ostream& operator<<(std::ostream& stream, Number number);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Stats)
LOVELY_FORMAT_AS_STRING(lovely::Number)
LOVELY_FORMAT_AS_STRING(lovely::Summary)

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/output-inl.hpp"
#endif
