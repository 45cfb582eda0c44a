// Built header-only with -O2 -ffast-math, in a shared library with hidden visibility.
#include "modes/fast_math.hpp"

#include <lovely/lovely.hpp>

std::string line_under_fast_math(const at::Tensor& t) {
  return lovely::to_string(lovely::summarize(t));
}
