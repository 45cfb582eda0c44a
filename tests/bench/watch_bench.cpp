// What a Watch adds to a training step of a 1024-wide MLP at batch 256, and what a long run costs.
#include <fmt/format.h>
#include <torch/torch.h>
#include <unistd.h>

#include <filesystem>
#include <lovely/watch.hpp>

#include "bench/measure.hpp"

namespace lovely::bench {
namespace {

void training_row(const char* name, const WatchOptions& options) {
  namespace nn = torch::nn;
  nn::Sequential net(nn::Linear(1024, 1024), nn::ReLU(), nn::Linear(1024, 1024), nn::ReLU(),
                     nn::Linear(1024, 1024));
  const auto x = torch::randn({256, 1024});
  const auto y = torch::randn({256, 1024});
  torch::optim::SGD sgd(net->parameters(), 1e-3);
  torch::optim::Adam adam(net->parameters(), 1e-4);
  Watch watch(options);
  int64_t count = 0;
  const auto cost_with = [&](torch::optim::Optimizer& optimizer) {
    const auto step = [&](bool is_watched) {
      optimizer.zero_grad();
      const auto loss = torch::mse_loss(net->forward(x), y);
      loss.backward();
      if (is_watched) {
        watch.add(++count, net);
        watch.add(count, "loss", loss);
      }
      optimizer.step();
    };
    return ratio([&] { step(true); }, [&] { step(false); }, 101);
  };
  fmt::print("| {} | {:.2f}× | {:.2f}× |\n", name, cost_with(sgd), cost_with(adam));
}

void long_run() {
  const at::Tensor activation = torch::randn({8, 16}).relu();
  Watch old;
  int64_t next = 0;
  const auto thousand_steps = [&](Watch& watch, int64_t first) {
    for (int64_t step = first; step < first + 1000; ++step) {
      watch.add(step, "loss", 1.0 / static_cast<double>(step + 1));
      watch.add(step, "hidden", activation);
    }
  };
  const auto go_on = [&] { thousand_steps(old, 1000 * next++); };
  go_on();
  const double grown = extra_mib([&] {
    while (next < 1000) go_on();
  });
  const double cost = ratio(go_on, [&] {
    Watch fresh;
    thousand_steps(fresh, 0);
  });
  fmt::print(
      "\nA step after a million, over one of the first thousand: {:.2f}×, and {:.2f} MiB more\n",
      cost, grown);
}

}  // namespace
}  // namespace lovely::bench

int main() {
  namespace bench = lovely::bench;
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("lovely-watch-" + std::to_string(getpid()));
  fmt::print("\n| Watched step | SGD | Adam |\n|---|--:|--:|\n");
  lovely::WatchOptions options;
  bench::training_row("The view alone", options);
  bench::training_row("With both logs", {folder, folder / "log.jsonl"});
  options.update_ratio = true;
  bench::training_row("With `update_ratio`", options);
  std::filesystem::remove_all(folder);
  bench::long_run();
}
