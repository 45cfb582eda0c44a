// What a MemoryTracer costs: in a training step, for each allocation, and in memory of its own.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/memory.hpp>

#include "bench/measure.hpp"
#include "bench/training.hpp"

namespace lovely::bench {
namespace {

constexpr int kMany = 100'000;

double step_cost() {
  Training training = small_convolutions();
  std::vector<double> ratios;
  for (int round = 0; round < 41; ++round) {
    const double plain = seconds([&] {
      for (int step = 0; step < 5; ++step) training.step();
    });
    MemoryTracer tracer(training.model);
    const auto steps = [&] {
      for (int step = 0; step < 5; ++step) training.step(), tracer.mark();
    };
    ratios.push_back(seconds(steps) / plain);
  }
  return median(ratios);
}

/// Makes `count` tensors in a ring, which thus holds the latest ones. A step has 100.
void allocate(std::vector<at::Tensor>& ring, int count, MemoryTracer* tracer) {
  for (int i = 0; i < count; ++i) {
    ring[static_cast<size_t>(i) % ring.size()] = at::empty({16});
    if (tracer != nullptr && i % 100 == 99) tracer->mark();
  }
}

void allocation_row(size_t alive) {
  // It returns the MiB that are allocated at its end.
  const auto run = [&](bool is_traced, int count) {
    std::vector<at::Tensor> ring(alive);
    std::optional<MemoryTracer> tracer;
    allocate(ring, count, is_traced ? &tracer.emplace() : nullptr);
    return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd) / (1 << 20);
  };
  std::vector<double> added;
  added.reserve(5);
  for (int round = 0; round < 5; ++round)
    added.push_back(seconds([&] { run(true, 10 * kMany); }) -
                    seconds([&] { run(false, 10 * kMany); }));
  const auto own_mib = [&](int count) { return run(true, count) - run(false, count); };
  fmt::print("| {} | {:.2f} µs | {:.1f} MiB | {:.1f} MiB |\n", alive, median(added),
             own_mib(2 * kMany), own_mib(10 * kMany));
}

}  // namespace
}  // namespace lovely::bench

int main() {
  namespace bench = lovely::bench;
  torch::set_num_threads(1);
  fmt::print("\nA step of a convolutional net under a MemoryTracer: {:.2f}×\n", bench::step_cost());
  fmt::print(
      "\n| Tensors alive | Added to an allocation | Own memory, 2×10^5 allocations | 10^6 "
      "allocations |\n|--:|--:|--:|--:|\n");
  for (const size_t alive : {10U, 1000U, 100'000U}) bench::allocation_row(alive);
}
