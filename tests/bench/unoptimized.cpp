// lovely as a user's debug build compiles it.
#include <lovely/summarize.hpp>

std::string unoptimized_line(const at::Tensor& t) {
  return lovely::to_string(lovely::summarize(t));
}
