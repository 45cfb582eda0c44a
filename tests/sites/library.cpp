// A library of the program's own, which the tests load, strip, replace and unload.
#include <ATen/core/Tensor.h>

namespace {

__attribute__((always_inline)) inline at::Tensor inlined_log(const at::Tensor& x, int& line) {
  return (line = __LINE__, x.log()).add(1);
}

}  // namespace

extern "C" int take_a_log(const at::Tensor& x) {
  int line = 0;
  inlined_log(x, line);
  return line;
}
