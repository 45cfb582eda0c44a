// Prints a tensor in the middle of an expression.
#pragma once

#include <string>
#include <type_traits>
#include <utility>

#include "lovely/summarize.hpp"

/// Prints the file, the line, the expression and its summary to stderr, and yields the value. The
/// expression is evaluated once; an lvalue stays one.
///
///     auto y = LOVELY_DBG(x.matmul(w)).relu();
///     // [train.cpp:42] x.matmul(w) = tensor[64, 10] n=640 (2.50 KiB) x∈[...
#define LOVELY_DBG(...) ::lovely::detail::dbg(__FILE__, __LINE__, #__VA_ARGS__, (__VA_ARGS__))

namespace lovely::detail {

LOVELY_API void print_dbg(const char* file, int line, const char* expression, const at::Tensor& t);

/// A temporary comes back by value, so that a reference to the result does not dangle.
template <class T>
T dbg(const char* file, int line, const char* expression, T&& value) {
  print_dbg(file, line, expression, value);
  return std::forward<T>(value);
}

}  // namespace lovely::detail

#if LOVELY_DEFINITIONS
namespace lovely::detail {

LOVELY_API void print_dbg(const char* file, int line, const char* expression, const at::Tensor& t) {
  Summary summary = summarize(t);
  if (!summary.options.color) summary.options.color = wants_color(std::cerr);
  const std::string_view path = file;
  write_text(std::cerr, fmt::format("[{}:{}] {} = {}\n", path.substr(path.rfind('/') + 1), line,
                                    expression, to_string(summary)));
}

}  // namespace lovely::detail
#endif
