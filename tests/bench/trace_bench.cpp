// What a NanTracer adds to a training step of a 1024-wide MLP at batch 256.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/trace.hpp>

#include "bench/measure.hpp"

int main() {
  namespace nn = torch::nn;
  nn::Sequential net(nn::Linear(1024, 1024), nn::ReLU(), nn::Linear(1024, 1024), nn::ReLU(),
                     nn::Linear(1024, 1024));
  const auto x = torch::randn({256, 1024});
  const auto y = torch::randn({256, 1024});
  torch::optim::SGD sgd(net->parameters(), 1e-3);
  torch::optim::Adam adam(net->parameters(), 1e-4);
  fmt::print("\n| Optimizer | Traced step |\n|-----------|------------:|\n");
  const auto row = [&](const char* name, torch::optim::Optimizer& optimizer) {
    const auto step = [&] {
      optimizer.zero_grad();
      torch::mse_loss(net->forward(x), y).backward();
      optimizer.step();
    };
    const auto traced = [&] {
      const lovely::NanTracer tracer;
      step();
      tracer.check();
    };
    fmt::print("| {:<9} | {:10.2f}× |\n", name, lovely::bench::ratio(traced, step, 41));
  };
  row("SGD", sgd);
  row("Adam", adam);
}
