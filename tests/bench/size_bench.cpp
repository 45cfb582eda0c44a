// The smallest and the largest tensors.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include <lovely/summarize.hpp>
#include <sstream>

#include "bench/measure.hpp"

namespace lovely::bench {
namespace {

void beside_libtorch() {
  constexpr int kCalls = 2000;
  const at::Tensor t = at::randn({6});
  const Job ours = [&] {
    for (int call = 0; call < kCalls; ++call) (void)to_string(summarize(t));
  };
  const Job theirs = [&] {
    for (int call = 0; call < kCalls; ++call) (std::ostringstream() << t).str();
  };
  const double time = ratio(ours, theirs, 101);
  fmt::print("\n6 elements: {:.2f} times the time of LibTorch's <<, or {:.1f} µs\n\n", time,
             seconds(ours) / kCalls * 1e6);
}

void over_sizes() {
  const at::Tensor all = at::randn({1 << 28});
  const auto line = [&](int power) -> Job {
    return [t = all.narrow(0, 0, 1 << power)] { (void)to_string(summarize(t)); };
  };
  fmt::print("| Elements | Time per element | Extra MiB |\n|---|--:|--:|\n");
  for (int power = 25; power <= 28; ++power) {
    const double time = ratio(line(power), line(25)) / (1 << (power - 25));
    fmt::print("| 2^{} | {:.2f}× | {:.2f} |\n", power, time, extra_mib(line(power)));
  }
}

}  // namespace
}  // namespace lovely::bench

int main() {
  at::manual_seed(0);
  lovely::bench::beside_libtorch();
  lovely::bench::over_sizes();
}
