#include <ATen/ops/arange.h>

#include <iostream>
#include <lovely/summarize.hpp>

int main() { std::cout << lovely::summarize(at::arange(100)) << '\n'; }
