// Prints the output that the manual shows and that no example prints.
#include <ATen/functorch/BatchedTensorImpl.h>
#include <torch/torch.h>

#include <iostream>
#include <lovely/compare.hpp>
#include <lovely/fmt.hpp>
#include <lovely/load.hpp>
#include <lovely/lovely.hpp>
#include <lovely/save.hpp>
#include <lovely/trace.hpp>
#include <lovely/watch.hpp>

#include "support/tensor_samples.hpp"

namespace snippets {

void show(const at::Tensor& t) { std::cout << lovely::summarize(t) << '\n'; }

void readme() {
  auto x = torch::linspace(-1, 3, int64_t{3} * 196 * 196).view({3, 196, 196}).requires_grad_();
  x.sin().sum().backward();
  show(x);
  show(x.sqrt());
}

void usage() {
  const at::Tensor x = torch::tensor({1.0, 2.0});
  LOVELY_DBG(x * 2);
  std::cout << fmt::format("{:.5}\n", x);
}

void kinds() {
  const at::Tensor three = at::arange(1.0, 4.0);
  for (const at::Tensor& t :
       {at::_neg_view(three), at::zeros({3}, at::kByte).view(at::kBits8),
        at::eye(2).to_sparse_csr(),
        at::_nested_tensor_from_tensor_list(three.split_with_sizes({1, 2})),
        at::ones({1}).expand({1000000000000}), at::empty({1 << 20, 1 << 20}, at::kMeta),
        at::functorch::makeBatched(at::eye(2), 0, 1)})
    show(t);
  if (at::hasMKLDNN()) show(three.to_mkldnn());
  if (const auto float4 = lovely::test::find_dtype("Float4_e2m1fn_x2"))
    show(at::full({1}, 0x21, at::kByte).view(*float4));
}

void files() {
  const torch::nn::Sequential model(torch::nn::Linear(2, 3), torch::nn::Linear(3, 1));
  const std::map<std::string, at::Tensor> wrong{
      {"0.weight", at::ones({2, 3})}, {"0.bias", at::ones({3})}, {"more", at::ones({1})}};
  lovely::save(wrong, "wrong.safetensors");
  try {
    lovely::load_into(model, lovely::load("wrong.safetensors"));
  } catch (const c10::Error& error) {
    std::cout << error.msg() << '\n';
  }
}

void named_parameter() {
  const torch::nn::Sequential model({{"head", torch::nn::Linear(2, 3)}});
  torch::optim::Adam optimizer(model->parameters(), torch::optim::AdamOptions().eps(0));
  for (const at::Tensor& parameter : model->parameters())
    parameter.mutable_grad() = at::zeros_like(parameter);
  const lovely::NanTracer tracer(model);
  optimizer.step();
  std::cout << tracer.first().value() << '\n';
}

void watch() {
  lovely::Watch watch({.json = "log.jsonl", .width = 80});
  for (int step = 0; step < 30; ++step) {
    at::Tensor hidden = at::ones({256, 192});
    if (step >= 20) hidden.narrow(1, 0, 154).zero_();
    watch.add(step, "hidden", hidden);
  }
  std::cout << watch << '\n' << to_json(watch.events().at(0)) << '\n';
}

}  // namespace snippets

int main() {
  snippets::readme();
  snippets::usage();
  snippets::kinds();
  snippets::files();
  snippets::named_parameter();
  snippets::watch();
}
