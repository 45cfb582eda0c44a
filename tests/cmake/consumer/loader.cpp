#include <ATen/ops/ones.h>

#include <iostream>
#include <lovely/load.hpp>
#include <lovely/save.hpp>

int main(int count, char** arguments) {
  if (count != 2) return 2;
  lovely::save(std::map<std::string, at::Tensor>{{"weight", at::ones({2, 3})}}, arguments[1]);
  std::cout << lovely::load(arguments[1]) << '\n';
}
