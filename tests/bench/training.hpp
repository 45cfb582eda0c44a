// The small models whose training steps the benchmarks time.
#pragma once

#include <torch/torch.h>

#include <functional>

namespace lovely::bench {

struct Training {
  torch::nn::Sequential model;
  at::Tensor inputs;
  at::Tensor labels = torch::arange(inputs.size(0)) % 10;
  torch::optim::Adam adam{model->parameters()};

  /// `after_backward` gets the loss.
  void step(const std::function<void(const at::Tensor&)>& after_backward = nullptr) {
    adam.zero_grad();
    const at::Tensor loss = torch::cross_entropy_loss(model->forward(inputs), labels);
    loss.backward();
    if (after_backward) after_backward(loss);
    adam.step();
  }
};

inline Training small_convolutions() {
  namespace nn = torch::nn;
  return {nn::Sequential(nn::Conv2d(1, 16, 3), nn::BatchNorm2d(16), nn::ReLU(), nn::MaxPool2d(2),
                         nn::Conv2d(16, 32, 3), nn::BatchNorm2d(32), nn::ReLU(), nn::MaxPool2d(2),
                         nn::Flatten(), nn::Linear(800, 10)),
          torch::randn({32, 1, 28, 28})};
}

inline Training small_mlp() {
  namespace nn = torch::nn;
  return {nn::Sequential(nn::Linear(64, 128), nn::ReLU(), nn::Linear(128, 128), nn::ReLU(),
                         nn::Linear(128, 10)),
          torch::randn({64, 64})};
}

}  // namespace lovely::bench
