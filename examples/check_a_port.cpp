// Finds the layer at which a C++ port departs from its Python original; see record_from_python.py.
#include <torch/torch.h>

#include <iostream>
#include <lovely/divergence.hpp>
#include <lovely/load.hpp>

#include "gpt2.hpp"

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: check_a_port FOLDER, which record_from_python.py has filled\n";
    return 2;
  }
  const std::filesystem::path folder = arguments[1];
  const lovely::TensorFile weights = lovely::load(folder / "model.safetensors");
  const lovely::TensorFile reference = lovely::load(folder / "reference.safetensors");

  for (const char* bug : {"bias", ""}) {
    const Gpt2 model(weights, torch::kFloat, bug, 1);
    const lovely::DivergenceTracer tracer(reference, model.weights());
    const torch::Tensor logits = model.forward(reference.at("input.0"));
    std::cout << tracer.report(logits) << "\n\n";
  }
}
