// Trains a small network to tell three spiral arms apart, and looks at its tensors on the way.
#include <torch/torch.h>

#include <iomanip>
#include <iostream>
#include <lovely/summarize.hpp>
#include <lovely/watch.hpp>

namespace {

void show(const std::string& name, const torch::Tensor& t) {
  std::cout << std::left << std::setw(10) << name << lovely::summarize(t) << '\n';
}

}  // namespace

int main() {
  torch::manual_seed(0);
  const int64_t count = 600;
  const auto labels = torch::arange(count) % 3;
  const auto radius = torch::rand({count}) * 0.9 + 0.1;
  const auto angle = labels * 2.094 + radius * 4 + torch::randn({count}) * 0.15;
  const auto points = torch::stack({radius * angle.cos(), radius * angle.sin()}, 1);
  show("points", points);
  show("labels", labels);

  torch::nn::Sequential net(torch::nn::Linear(2, 64), torch::nn::ReLU(), torch::nn::Linear(64, 3));
  torch::optim::Adam optimizer(net->parameters(), 0.02);
  lovely::Watch watch;
  for (int step = 0; step <= 300; ++step) {
    optimizer.zero_grad();
    const auto loss = torch::cross_entropy_loss(net->forward(points), labels);
    loss.backward();
    watch.add(step, net);
    watch.add(step, "loss", loss);
    if (step % 300 == 0) {
      std::cout << "\nstep " << step << '\n';
      show("loss", loss);
      for (const auto& parameter : net->named_parameters()) show(parameter.key(), *parameter);
    }
    optimizer.step();
  }

  std::cout << '\n' << watch << '\n';

  const torch::NoGradGuard no_grad;
  const auto logits = net->forward(points);
  std::cout << '\n';
  show("logits", logits);
  show("accuracy", logits.argmax(1).eq(labels).to(torch::kFloat).mean());
  show("a bug", logits.log());
}
