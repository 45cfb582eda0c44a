// Times on a real GPU, as ratios to LibTorch's own operators. peer.py has those of lovely-tensors.
#include <torch/torch.h>

#include "bench/measure.hpp"
#include "gpu/check.hpp"
#include "lovely/compare.hpp"
#include "lovely/table.hpp"

namespace lovely::gpu {
namespace {

/// The fused kernel and the ATen reducer, each with and without the histogram.
void print_row(const std::string& name, const std::function<void(const Options&)>& job,
               const bench::Job& unit) {
  fmt::print(
      "| {} | {:.0f} µs |", name,
      bench::median({bench::seconds(unit), bench::seconds(unit), bench::seconds(unit)}) * 1e6);
  for (const bool fused : {true, false}) {
    for (const bool histogram : {true, false}) {
      const bench::Job timed = [&] { job(using_kernel(fused, histogram)); };
      timed();
      fmt::print(" {:.2f} |", bench::ratio(timed, unit));
    }
  }
  fmt::print("\n");
}

void print_line_row(const std::string& name, const at::Tensor& t) {
  print_row(
      name, [&](const Options& options) { (void)to_string(summarize(t, options)); },
      [&] { t.sum().item(); });
}

GPU_CHECK(bench) {
  const at::Tensor x = torch::randn({1 << 28}, kGpu);
  x.sum().item();
  fmt::print("The first line takes {:.2f} s.\n",
             bench::seconds([&] { (void)summarize(x, using_kernel(true)); }));
  fmt::print("| Tensor | sum().item() | Fused | No histogram | ATen | No histogram |\n");
  for (const int power : {28, 24, 20, 14})
    print_line_row(fmt::format("float32, 2^{}", power), x.narrow(0, 0, 1 << power));
  print_line_row("float32, 6", x.narrow(0, 0, 6));
  print_line_row("float32, 2^28, 1% NaN", x.masked_fill(torch::rand_like(x) < 0.01, NAN));
  print_line_row("float32, 2^27, every second", x.slice(0, 0, x.numel(), 2));
  print_line_row("bfloat16, 2^28", x.to(at::kBFloat16));
  print_line_row("float16, 2^28", x.to(at::kHalf));
  print_line_row("float64, 2^28", x.to(at::kDouble));
  print_line_row("int64, 2^28", (x * 1e12).to(at::kLong));

  std::vector<at::Tensor> tensors;
  tensors.reserve(600);
  for (int i = 0; i < 600; ++i)
    tensors.push_back(torch::randn({i % 2 == 0 ? 768 * 768 : 768}, kGpu));
  print_row(
      "A table of 600",
      [&](const Options& options) { (void)to_string(table(tensors, {}, options)); },
      [&] {
        for (const at::Tensor& t : tensors) t.sum().item();
      });

  const at::Tensor a = x.narrow(0, 0, 1 << 26);
  const at::Tensor b = a * (1 + 1e-7);
  fmt::print("compare of 2^26 floats: {:.2f} × allclose\n",
             bench::ratio([&] { expect(!!compare(a, b), "close"); }, [&] { a.allclose(b); }));
}

}  // namespace
}  // namespace lovely::gpu
