// Built at -O0, once in each mode.
#include <lovely/summarize.hpp>

#if defined(LOVELY_COMPILED)
std::string unoptimized_line_compiled_once(const at::Tensor& t) {
  return to_string(lovely::summarize(t));
}
#else
std::string unoptimized_line(const at::Tensor& t) { return to_string(lovely::summarize(t)); }
#endif
