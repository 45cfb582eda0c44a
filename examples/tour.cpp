// The six jobs of the README. Run tour.py first, in the same folder.
#include <torch/torch.h>

#include <iostream>
#include <lovely/check.hpp>
#include <lovely/debugger.hpp>
#include <lovely/divergence.hpp>
#include <lovely/load.hpp>
#include <lovely/print.hpp>
#include <lovely/table.hpp>
#include <lovely/trace.hpp>
#include <lovely/watch.hpp>

namespace tour {

namespace nn = torch::nn;

void look_at_a_tensor() {
  auto x = torch::arange(-300.0, 700.0).view({10, 100}) / 256;
  std::cout << x.tanh() << '\n' << x.log() << '\n';
  try {
    LOVELY_CHECK_SHAPE(x, {-1, 64});
  } catch (const c10::Error& error) {
    std::cout << error.msg() << '\n';
  }
}

void find_a_nan() {
  lovely::NanTracer tracer({.history = 0});
  auto p = torch::tensor({0.0, 0.25, 0.75});
  auto entropy = -(p * p.log()).sum();
  std::cout << tracer.first().value() << '\n';
}

void open_a_checkpoint(nn::Sequential& model) {
  auto file = lovely::load("checkpoint.pt");
  std::cout << lovely::table(file) << '\n';
  lovely::load_into(model, file.under("model"));
}

void check_a_port(nn::Sequential& model) {
  auto reference = lovely::load("reference.safetensors");
  model->eval();
  lovely::DivergenceTracer tracer(reference, model);
  auto result = model->forward(reference.at("input.0"));
  std::cout << tracer.report(result) << '\n';
}

void watch_a_run(nn::Sequential& model) {
  const auto x = lovely::load("reference.safetensors").at("input.0");
  const auto y = x.narrow(1, 0, 4);
  model->train();
  torch::optim::SGD optimizer(model->parameters(), 0.05);
  lovely::Watch watch({.tensorboard = "runs/a", .width = 90});
  for (int step = 0; step < 46; ++step) {
    // The mistake: a schedule that jumps.
    if (step == 40) optimizer.param_groups()[0].options().set_lr(8);
    optimizer.zero_grad();
    const auto loss = torch::mse_loss(model->forward(x), y);
    loss.backward();
    watch.add(step, model);
    watch.add(step, "loss", loss);
    optimizer.step();
  }
  std::cout << watch << '\n';
}

void stop_in_gdb(nn::Sequential& model) {
  const auto x = torch::arange(3.0);
  const auto y = torch::tensor({0.0, 1.0, 2.5});
  const auto large = torch::arange(1e6);
  const torch::OrderedDict<std::string, torch::Tensor> batch{{"x", x}, {"y", y}};
  std::cout << "Break here, and try `lovely model` on its " << model->size() << " layers.\n";
}

}  // namespace tour

int main() {
  namespace nn = torch::nn;
  tour::look_at_a_tensor();
  tour::find_a_nan();
  // The mistake: Python has a ReLU here.
  nn::Sequential model(
      {{"fc1", nn::Linear(8, 32)}, {"act", nn::LeakyReLU()}, {"fc2", nn::Linear(32, 4)}});
  tour::open_a_checkpoint(model);
  tour::stop_in_gdb(model);
  tour::check_a_port(model);
  tour::watch_a_run(model);
}
