// What an Audit costs in a training step of a convolutional net.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/audit.hpp>

#include "bench/measure.hpp"

int main() {
  namespace bench = lovely::bench;
  namespace nn = torch::nn;
  torch::set_num_threads(1);
  nn::Sequential model(nn::Conv2d(1, 16, 3), nn::BatchNorm2d(16), nn::ReLU(), nn::MaxPool2d(2),
                       nn::Conv2d(16, 32, 3), nn::BatchNorm2d(32), nn::ReLU(), nn::MaxPool2d(2),
                       nn::Flatten(), nn::Linear(800, 10));
  torch::optim::Adam adam(model->parameters());
  const at::Tensor images = torch::randn({32, 1, 28, 28});
  const at::Tensor labels = torch::arange(32) % 10;
  const bench::Job steps = [&] {
    for (int step = 0; step < 5; ++step) {
      adam.zero_grad();
      torch::cross_entropy_loss(model->forward(images), labels).backward();
      adam.step();
    }
  };
  const bench::Job audited = [&] {
    const lovely::Audit audit(model, adam);
    steps();
    TORCH_CHECK(audit.report(), audit.report());
  };
  std::vector<double> resting;
  for (int round = 0; round < 21; ++round) {
    const double plain = bench::seconds(steps);
    const lovely::Audit audit(model, adam, {2});
    steps();
    resting.push_back(bench::seconds(steps) / plain);
  }
  fmt::print(
      "\nA step of a convolutional net under an Audit: {:.2f}×, and {:.2f}× once that rests\n",
      bench::ratio(audited, steps), bench::median(resting));
}
