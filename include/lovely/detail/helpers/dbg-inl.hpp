// The definitions of what lovely/dbg.hpp declares.
#pragma once

#include <fmt/format.h>

#include <iostream>
#include <string_view>

#include "lovely/dbg.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/summary.hpp"

namespace lovely::detail {

LOVELY_API void print_dbg(const char* file, int line, const char* expression, const at::Tensor& t) {
  Summary summary = summarize(t);
  if (!summary.options.color) summary.options.color = wants_color(std::cerr);
  const std::string_view path = file;
  write_text(std::cerr, fmt::format("[{}:{}] {} = {}\n", path.substr(path.rfind('/') + 1), line,
                                    expression, to_string(summary)));
}

}  // namespace lovely::detail
