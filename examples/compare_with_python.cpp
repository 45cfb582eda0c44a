// Finds where a C++ port of a model parts from its Python original; see save_from_python.py.
#include <torch/torch.h>

#include <fstream>
#include <iostream>
#include <lovely/compare.hpp>

int main(int count, char** arguments) {
  std::ifstream file(count == 2 ? arguments[1] : "", std::ios::binary);
  if (!file) {
    std::cerr << "usage: compare_with_python FILE, where save_from_python.py wrote FILE\n";
    return 2;
  }
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  const auto saved = torch::pickle_load(bytes).toGenericDict();

  const torch::NoGradGuard no_grad;
  torch::nn::Linear first(16, 32);
  torch::nn::Linear second(32, 4);
  const torch::nn::Sequential model(first, torch::nn::GELU(), second);
  for (auto& parameter : model->named_parameters()) {
    parameter->copy_(saved.at("weights").toGenericDict().at(parameter.key()).toTensor());
  }
  std::cout << "The weights\n" << lovely::compare(model, saved.at("weights")) << '\n';

  for (const char* approximation : {"none", "tanh"}) {
    std::map<std::string, torch::Tensor> ours;
    ours["hidden"] = first(saved.at("input").toTensor());
    ours["activated"] = torch::gelu(ours["hidden"], approximation);
    ours["output"] = second(ours["activated"]);
    std::cout << "\nThe activations, with GELU's approximation " << approximation << '\n'
              << lovely::compare(ours, saved.at("activations")) << '\n';
  }
}
