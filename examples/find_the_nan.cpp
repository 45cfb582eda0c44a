// A hand-written cross entropy trains well, until a probability underflows to zero.
#include <torch/torch.h>

#include <iostream>
#include <lovely/table.hpp>
#include <lovely/trace.hpp>

int main() {
  torch::manual_seed(0);
  const auto labels = torch::arange(90) % 3;
  const auto targets = torch::one_hot(labels).to(torch::kFloat);
  const auto points = targets.matmul(torch::randn({3, 8})) + torch::randn({90, 8}) * 0.5;
  torch::nn::Sequential net(torch::nn::Linear(8, 32), torch::nn::ReLU(), torch::nn::Linear(32, 3));
  torch::optim::Adam optimizer(net->parameters(), 0.1);

  lovely::NanTracer tracer(net);
  for (int step = 0; step < 1000; ++step) {
    optimizer.zero_grad();
    // The cure is log_softmax.
    const auto loss = -(targets * net->forward(points).softmax(1).log()).sum(1).mean();
    loss.backward();
    if (const auto finding = tracer.first()) {
      std::cout << "It went wrong at step " << step << '\n'
                << *finding << "\n\n"
                << lovely::table(net) << '\n';
      return 0;
    }
    optimizer.step();
  }
  std::cout << "No NaN.\n";
}
