// It includes nothing of lovely, and prints tensors in the ways that end in at::print.
#include <ATen/core/Formatting.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/arange.h>
#include <c10/util/Logging.h>

#include <iostream>

int main() {
  const at::Tensor t = at::arange(100);
  std::cout << t << '\n' << c10::str(t) << '\n' << at::TensorList(t) << '\n';
  std::cout << std::vector<at::Tensor>{t} << '\n';
  // This one is printed by code inside LibTorch.
  std::cout << c10::IValue(t) << '\n';
}
