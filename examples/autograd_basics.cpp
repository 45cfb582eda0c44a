// Two small derivatives, with summaries before and after backward, and their graphs.
#include <torch/torch.h>

#include <iostream>
#include <lovely/graph.hpp>

int main() {
  const auto x = torch::tensor(2.0, torch::requires_grad());
  const auto w = torch::tensor(3.0, torch::requires_grad());
  const auto b = torch::tensor(1.0, torch::requires_grad());
  const auto y = x * w + b;
  std::cout << "y = x*w + b, before backward\n" << lovely::graph(y) << "\n\n";
  y.backward();
  std::cout << "x: " << lovely::summarize(x) << "\nw: " << lovely::summarize(w)
            << "\nb: " << lovely::summarize(b) << "\n\n";

  const auto a = torch::tensor(2.0, torch::requires_grad());
  const auto polynomial = 3 * a.square() + 2 * a + 1;
  std::cout << "a, before backward: " << lovely::summarize(a) << '\n';
  polynomial.backward();
  std::cout << "3a^2 + 2a + 1, after backward\n" << lovely::graph(polynomial) << '\n';
}
