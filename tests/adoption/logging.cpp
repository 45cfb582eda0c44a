// A summary as an argument of spdlog.
#include <ATen/ops/arange.h>
#include <spdlog/spdlog.h>

#include <lovely/summarize.hpp>

int main() { spdlog::info("{}", lovely::summarize(at::arange(100))); }
