// What a NanTracer and a Watch add to a step of a small model, beside LibTorch's anomaly mode.
#include <fmt/format.h>
#include <torch/torch.h>
#include <unistd.h>

#include <filesystem>
#include <lovely/trace.hpp>
#include <lovely/watch.hpp>

#include "bench/measure.hpp"
#include "bench/training.hpp"

namespace lovely::bench {
namespace {

void small_model_row(const char* name, const std::function<Training()>& make, int steps,
                     const std::filesystem::path& folder) {
  const auto cost = [&](const std::function<void(Training&)>& job) {
    Training training = make();
    const auto plain = [&] {
      for (int step = 0; step < steps; ++step) training.step();
    };
    return ratio([&] { job(training); }, plain, 41);
  };
  const double traced = cost([&](Training& training) {
    const NanTracer tracer;
    for (int step = 0; step < steps; ++step) training.step();
    tracer.check();
  });
  const auto watched = [&](const WatchOptions& options) {
    Watch watch(options);
    int64_t count = 0;
    return cost([&](Training& training) {
      for (int step = 0; step < steps; ++step, ++count) {
        training.step([&](const at::Tensor& loss) {
          watch.add(count, training.model);
          watch.add(count, "loss", loss);
        });
      }
    });
  };
  const double viewed = watched({});
  const double logged = watched({folder, folder / (std::to_string(steps) + ".jsonl")});
  const double anomaly = cost([&](Training& training) {
    const torch::autograd::DetectAnomalyGuard guard;
    for (int step = 0; step < steps; ++step) training.step();
  });
  fmt::print("| {} | {:.2f}× | {:.2f}× | {:.2f}× | {:.1f}× |\n", name, traced, viewed, logged,
             anomaly);
}

}  // namespace
}  // namespace lovely::bench

int main() {
  namespace bench = lovely::bench;
  torch::set_num_threads(1);
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("lovely-small-" + std::to_string(getpid()));
  fmt::print(
      "\n| Model | `NanTracer` | `Watch` | With both logs | Anomaly mode "
      "|\n|---|--:|--:|--:|--:|\n");
  bench::small_model_row("MLP 64-128-128-10, batch 64", bench::small_mlp, 20, folder);
  bench::small_model_row("Two convolutions with batch norm, 32 images of 28²",
                         bench::small_convolutions, 3, folder);
  std::filesystem::remove_all(folder);
}
