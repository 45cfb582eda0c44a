// What a device is asked to do, counted on the stand-in.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/compare.hpp>
#include <lovely/layers.hpp>
#include <lovely/summarize.hpp>
#include <lovely/table.hpp>

#include "bench/measure.hpp"
#include "support/fake_device.hpp"

namespace lovely::bench {
namespace {

using test::fake_device;
using test::on_fake_device;

/// Traffic is over `bytes`.
void device_row(const char* name, size_t bytes, const Job& job) {
  fake_device().reset();
  job();
  fmt::print("| {} | {} | {:.1f}× | {} |\n", name, fake_device().operators,
             static_cast<double>(fake_device().bytes_moved) / static_cast<double>(bytes),
             fake_device().host_reads);
}

void device_lines() {
  const at::Tensor x = at::randn({1 << 24});
  const auto line = [](const char* name, const at::Tensor& t) {
    const at::Tensor there = on_fake_device(t);
    device_row(name, t.nbytes(), [&] { (void)summarize(there); });
  };
  const at::Tensor broken = x.clone();
  broken.slice(0, 0, {}, 1000).fill_(NAN);
  broken.slice(0, 1, {}, 1000).fill_(-INFINITY);
  line("The line of 2^24 float32 values", x);
  line("with a mean far from zero", x + 1000);
  line("with NaN and Inf", broken);
  line("of bfloat16", x.to(at::kBFloat16));
  line("of int64", (x * 1000).to(at::kLong));
}

void device_comparison() {
  const at::Tensor expected = on_fake_device(at::randn({1 << 26}));
  const at::Tensor actual = expected * (1 + 1e-7);
  device_row("`compare` of 2^26 floats, with both summaries", 2 * expected.nbytes(),
             [&] { (void)compare(actual, expected); });
}

void device_models() {
  std::vector<at::Tensor> model;
  std::vector<at::Tensor> other;
  size_t bytes = 0;
  for (int i = 0; i < 60; ++i) {
    model.push_back(on_fake_device(i % 2 == 0 ? at::randn({256, 256}) : at::randn({256})));
    other.push_back(model.back() + 1);
    bytes += model.back().nbytes();
  }
  device_row("`table` of 30 weights and 30 biases", bytes, [&] { (void)table(model); });
  device_row("`compare` of two such models, close", 2 * bytes,
             [&] { (void)compare(model, model); });
  device_row("and not close", 2 * bytes, [&] { (void)compare(other, model); });
  device_row("A `LayerTracer` over 60 outputs of those sizes, with its report", bytes, [&] {
    LayerOptions options;
    options.every_operator = true;
    const LayerTracer tracer(options);
    for (const at::Tensor& t : model) t.neg();
    (void)tracer.report();
  });
}

}  // namespace
}  // namespace lovely::bench

int main() {
  at::manual_seed(0);
  fmt::print("\n| Job | Operators | Traffic | Waits |\n|---|--:|--:|--:|\n");
  lovely::bench::device_lines();
  lovely::bench::device_comparison();
  lovely::bench::device_models();
}
