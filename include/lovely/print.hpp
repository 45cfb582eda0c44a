// Include this in any one file, and `std::cout << tensor` prints the summary throughout the
// program. docs/usage.md says where that cannot work.
#pragma once

#include <ATen/core/Formatting.h>

#include <cstdint>
#include <ostream>

#include "lovely/summarize.hpp"

/// Takes the place of the function behind LibTorch's operator<<, since the linker prefers the
/// program's definition to a shared library's. It is weak, so that several files may have it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
__attribute__((weak, used)) std::ostream& at::print(std::ostream& stream, const at::Tensor& tensor,
                                                    int64_t /*linesize*/) {
  return stream << lovely::summarize(tensor);
}
