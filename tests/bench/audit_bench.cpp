// What an Audit costs in a training step of a convolutional net.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/audit.hpp>

#include "bench/measure.hpp"
#include "bench/training.hpp"

int main() {
  namespace bench = lovely::bench;
  torch::set_num_threads(1);
  bench::Training training = bench::small_convolutions();
  const bench::Job steps = [&] {
    for (int step = 0; step < 5; ++step) training.step();
  };
  const bench::Job audited = [&] {
    const lovely::Audit audit(training.model, training.adam);
    steps();
    TORCH_CHECK(audit.report(), audit.report());
  };
  std::vector<double> resting;
  for (int round = 0; round < 21; ++round) {
    const double plain = bench::seconds(steps);
    const lovely::Audit audit(training.model, training.adam, {2});
    steps();
    resting.push_back(bench::seconds(steps) / plain);
  }
  fmt::print(
      "\nA step of a convolutional net under an Audit: {:.2f}×, and {:.2f}× once that rests\n",
      bench::ratio(audited, steps), bench::median(resting));
}
