// lovely in a file that nvcc compiles.
#include <ATen/ops/arange.h>

#include <iostream>
#include <lovely/compare.hpp>
#include <lovely/graph.hpp>
#include <lovely/image.hpp>
#include <lovely/lovely.hpp>
#include <lovely/plot.hpp>
#include <lovely/shards.hpp>
#include <lovely/table.hpp>
#include <lovely/trace.hpp>

__global__ void twice(float* x) { *x *= 2; }

int main() { std::cout << lovely::summarize(at::arange(100)) << '\n'; }
