// What lies behind an output stream.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string_view>

#if defined(__GLIBCXX__)
#include <ext/stdio_filebuf.h>
#include <ext/stdio_sync_filebuf.h>
#else
#include <fstream>
#include <sstream>
#endif

#include "lovely/detail/config.hpp"
#include "lovely/detail/process.hpp"

LOVELY_BEGIN_DETAIL

/// The descriptor of standard output or error, if the stream writes there. The buffer decides,
/// because programs point std::cout at files and strings.
inline std::optional<int> standard_descriptor(const std::ostream& stream) {
  std::streambuf* buffer = stream.rdbuf();
#if defined(__GLIBCXX__)
  const std::FILE* file = nullptr;
  if (auto* synced = dynamic_cast<__gnu_cxx::stdio_sync_filebuf<char>*>(buffer)) {
    file = synced->file();
  } else if (auto* buffered = dynamic_cast<__gnu_cxx::stdio_filebuf<char>*>(buffer)) {
    file = buffered->file();
  }
  if (file == stdout) return STDOUT_FILENO;
  if (file == stderr) return STDERR_FILENO;
#else
  if (dynamic_cast<std::stringbuf*>(buffer) || dynamic_cast<std::filebuf*>(buffer)) return {};
  if (buffer == std::cout.rdbuf()) return STDOUT_FILENO;
  if (buffer == std::cerr.rdbuf() || buffer == std::clog.rdbuf()) return STDERR_FILENO;
#endif
  return std::nullopt;
}

inline std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Whether to colour text for this stream when the option `color` is unset.
inline bool wants_color(const std::ostream& stream) {
  const std::optional<int> descriptor = standard_descriptor(stream);
  if (!descriptor || !environment_variable("NO_COLOR").empty()) return false;
  const std::string_view force = environment_variable("FORCE_COLOR");
  if (!force.empty()) return force != "0";
  const ErrnoGuard keep_errno;
  return isatty(*descriptor) != 0 && environment_variable("TERM") != "dumb";
}

struct TerminalSize {
  int columns;
  int rows;
};

/// Empty unless the stream is a standard one on a terminal.
inline std::optional<TerminalSize> terminal_size(const std::ostream& stream) {
  const std::optional<int> descriptor = standard_descriptor(stream);
  winsize size{};
  const ErrnoGuard keep_errno;
  const bool known = descriptor && ioctl(*descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known ? std::optional(TerminalSize{size.ws_col, size.ws_row}) : std::nullopt;
}

/// Writes in one piece, so that lines from several threads do not mix.
inline std::ostream& write_text(std::ostream& stream, std::string_view text) {
  // Like any inserter, use up a pending setw so that it does not land on the next item.
  if (stream.width() != 0) stream.width(0);
  return stream.write(text.data(), static_cast<std::streamsize>(text.size()));
}

/// Writes a result that carries `options`, deciding its colour here if that is unset.
template <class Result>
std::ostream& write_colored(std::ostream& stream, const Result& result) {
  if (result.options.color || !wants_color(stream)) return write_text(stream, to_string(result));
  Result colored = result;
  colored.options.color = true;
  return write_text(stream, to_string(colored));
}

LOVELY_END_DETAIL
