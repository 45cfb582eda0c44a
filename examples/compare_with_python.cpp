// Finds where a C++ port of a model parts from its Python original; see save_from_python.py.
#include <torch/torch.h>

#include <iostream>
#include <lovely/compare.hpp>
#include <lovely/load.hpp>

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: compare_with_python FILE, where save_from_python.py wrote FILE\n";
    return 2;
  }
  const lovely::TensorFile saved = lovely::load(arguments[1]);

  const torch::NoGradGuard no_grad;
  torch::nn::Linear first(16, 32);
  torch::nn::Linear second(32, 4);
  const torch::nn::Sequential model(first, torch::nn::GELU(), second);
  lovely::load_into(model, saved.under("weights"));
  std::cout << "The weights\n" << lovely::compare(model, saved.under("weights")) << '\n';

  for (const char* approximation : {"none", "tanh"}) {
    std::map<std::string, torch::Tensor> ours;
    ours["hidden"] = first(saved.at("input"));
    ours["activated"] = torch::gelu(ours["hidden"], approximation);
    ours["output"] = second(ours["activated"]);
    std::cout << "\nThe activations, with GELU's approximation " << approximation << '\n'
              << lovely::compare(ours, saved.under("activations")) << '\n';
  }
}
