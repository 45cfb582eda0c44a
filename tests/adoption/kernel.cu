// lovely in a file that nvcc compiles.
#include <ATen/ops/arange.h>

#include <iostream>
#include <lovely/lovely.hpp>

__global__ void twice(float* x) { *x *= 2; }

int main() { std::cout << lovely::summarize(at::arange(100)) << '\n'; }
