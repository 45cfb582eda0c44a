// What a site has in a header-only program without libbacktrace.
#undef LOVELY_BACKTRACE

#include <ATen/ops/full.h>

#include <iostream>
#include <lovely/trace.hpp>

void take_a_root() { at::full({1}, -1.0).sqrt(); }

int main() {
  const lovely::NanTracer tracer;
  take_a_root();
  std::cout << tracer.first().value() << '\n';
}
