#include "support/tensors.hpp"

namespace lovely::test {

std::string line(const at::Tensor& t, const Options& options) {
  return to_string(summarize(t, options));
}

Options with_depth(int depth) {
  Options options;
  options.depth = depth;
  return options;
}

std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const c10::Error& error) {
    return error.msg();
  }
  return "no error";
}

}  // namespace lovely::test
