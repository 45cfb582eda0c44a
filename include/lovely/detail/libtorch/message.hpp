// The messages of errors and warnings. LibTorch's own macros follow the global locale, which would
// write the shape [4096, 10] as [4.096, 10].
#pragma once

#include <c10/util/Exception.h>

#include <locale>
#include <sstream>
#include <string>

namespace lovely::detail {

/// The parts as `<<` writes them, one after another.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

}  // namespace lovely::detail

#define LOVELY_ENSURE(holds, ...) TORCH_CHECK(holds, ::lovely::detail::concat(__VA_ARGS__))
#define LOVELY_ENSURE_VALUE(holds, ...) \
  TORCH_CHECK_VALUE(holds, ::lovely::detail::concat(__VA_ARGS__))
#define LOVELY_ENSURE_TYPE(holds, ...) \
  TORCH_CHECK_TYPE(holds, ::lovely::detail::concat(__VA_ARGS__))
#define LOVELY_ENSURE_INDEX(holds, ...) \
  TORCH_CHECK_INDEX(holds, ::lovely::detail::concat(__VA_ARGS__))
#define LOVELY_WARN(...) TORCH_WARN(::lovely::detail::concat(__VA_ARGS__))
