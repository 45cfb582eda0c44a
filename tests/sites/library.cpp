// A library of the program's own, which the tests load, strip, replace and unload.
#include <ATen/core/Tensor.h>

namespace {

__attribute__((always_inline)) inline at::Tensor inlined_log(const at::Tensor& x, int& line) {
  return (line = __LINE__, x.log()).add(1);
}

// An optimiser would make one function of these two.
__attribute__((noinline)) void one_twin(const at::Tensor& x) { x.log(); }
__attribute__((noinline)) void other_twin(const at::Tensor& x) { x.log(); }
constexpr int kOtherTwin = __LINE__ - 1;

}  // namespace

extern "C" int take_a_log(const at::Tensor& x) {
  int line = 0;
  inlined_log(x, line);
  return line;
}

// Each way makes the same call from another line, which it returns.
extern "C" int take_a_log_by(const at::Tensor& x, int way) {
  // NOLINTBEGIN(bugprone-branch-clone)
  constexpr int kFirst = __LINE__ + 2;
  if (way == 0) {
    x.log();
  } else if (way == 1) {
    x.log();
  } else {  // NOLINTEND(bugprone-branch-clone)
    way == 2 ? one_twin(x) : other_twin(x);
  }
  return way < 2 ? kFirst + 2 * way : kOtherTwin + way - 3;
}
