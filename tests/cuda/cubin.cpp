// Writes the kernels of one dtype, compiled for one architecture, to standard output.
#include <iostream>
#include <string>

#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/reduce/cuda/module.hpp"

int main(int count, char** arguments) {
  namespace detail = lovely::detail;
  const detail::Dtype* dtype = count == 3 ? detail::dtype_named(arguments[1]) : nullptr;
  if (dtype == nullptr) {
    std::cerr << "usage: cuda_cubin float32 90\n";
    return 2;
  }
  std::cout << detail::compile_kernels(detail::load_nvrtc(detail::nvrtc_library()), dtype->scalar,
                                       std::stoi(arguments[2]));
}
