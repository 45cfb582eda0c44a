// A training program without lovely, whose first argument picks its bug. The tests find each line
// by its comment.
#include <torch/nn/modules/linear.h>
#include <unistd.h>

#include <iostream>
#include <string>
#include <vector>

namespace trainer {

struct Net : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x, const std::string& bug, int step) {
    torch::Tensor h = first(x).tanh();                  // first layer
    if (bug == "nan" && step == 3) h = (h - 2).sqrt();  // nan
    if (bug == "throw" && step == 3) h = h.narrow(1, 0, 5);
    return second(h);  // second layer
  }

  torch::nn::Linear first = register_module("first", torch::nn::Linear(8, 16));
  torch::nn::Linear second = register_module("second", torch::nn::Linear(16, 1));
};

}  // namespace trainer

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): one bug is that.
  const std::string bug = count > 1 ? arguments[1] : "";
  for (int i = 2; i < count; ++i) std::cout << '<' << arguments[i] << ">\n";
  trainer::Net net;
  std::vector<torch::Tensor> kept;
  for (int step = 0; step < 20; ++step) {
    net.zero_grad();
    const torch::Tensor out = net.forward(torch::ones({4, 8}), bug, step);
    out.square().mean().backward();
    if (bug == "leak" || bug == "wait") kept.push_back(torch::ones({100, 100})[0]);  // leak
    const torch::NoGradGuard no_grad;
    for (const torch::Tensor& parameter : net.parameters()) parameter.sub_(parameter.grad(), 0.01);
  }
  std::cout << torch::arange(20) << std::endl;
  while (bug == "wait") pause();
  std::string word;
  return std::cin >> word ? std::stoi(word) : 0;
}
