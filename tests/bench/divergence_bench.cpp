// What a DivergenceTracer costs as a model gets deeper. Given the folder that language_models.py
// has filled, also what it finds and costs on those models.
#include <fmt/format.h>
#include <torch/torch.h>

#include <lovely/divergence.hpp>
#include <lovely/layers.hpp>
#include <lovely/load.hpp>

#include "../../examples/gpt2.hpp"
#include "../../examples/llama.hpp"
#include "bench/measure.hpp"

namespace lovely::bench {
namespace {

/// It includes making the tracer and its report.
template <class Reference>
Job under_tracer(const Reference& reference, const Job& run) {
  return [=] {
    const DivergenceTracer tracer(reference);
    run();
    TORCH_CHECK(tracer.report(), tracer.report());
  };
}

/// A residual stream is the hard case: all its tensors have one size, and resemble each other.
Job traced_stream(int64_t depth) {
  const at::Tensor x = torch::randn({4, 8, 32});
  const at::Tensor weights = torch::randn({depth, 32, 32}) / 50;
  const auto run = [=](const std::function<void(const at::Tensor&)>& keep) {
    at::Tensor h = x;
    for (int64_t i = 0; i < depth; ++i) keep(h = h + h.tanh().matmul(weights[i]));
  };
  std::vector<at::Tensor> reference;
  run([&](const at::Tensor& t) { reference.push_back(t); });
  return under_tracer(reference, [=] { run([](const at::Tensor& /*t*/) {}); });
}

std::string finding_of(const Divergence& report) {
  double largest = 0;
  for (const Divergence::Row& row : report.rows) {
    if (row.name == report.first)
      return fmt::format("`{}`, {:.0f}× the noise", row.name, row.error.value_or(0) / largest);
    largest = std::max(largest, row.error.value_or(0));
  }
  return report ? fmt::format("nothing; errors up to {:.1e}", largest) : report.problem;
}

void distilgpt2_tables(const std::filesystem::path& folder) {
  const TensorFile weights = load(folder / "model.safetensors").under("transformer");
  fmt::print("\n| Bug in block 3 | float32 port | bfloat16 port |\n|---|---|---|\n");
  const TensorFile reference = load(folder / "reference-128");
  for (const char* bug : {"", "transpose", "mask", "swap", "bias", "gelu", "epsilon"}) {
    fmt::print("| {} |", *bug == 0 ? "none" : bug);
    for (const torch::Dtype dtype : {torch::kFloat, torch::kBFloat16}) {
      const Gpt2 model(weights, dtype, bug, 3);
      const DivergenceTracer tracer(reference, model.weights());
      fmt::print(" {} |", finding_of(tracer.report(model.forward(reference.at("input.0")))));
    }
    fmt::print("\n");
  }
  fmt::print("\n| Tokens of distilgpt2 | DivergenceTracer | LayerTracer |\n|--:|--:|--:|\n");
  const Gpt2 model(weights, torch::kFloat);
  for (const int tokens : {16, 128, 512}) {
    const TensorFile recorded = load(folder / fmt::format("reference-{}", tokens));
    const Job forward = [&] { model.forward(recorded.at("input.0")); };
    const Job with_layers = [&] {
      const LayerTracer tracer(model.weights());
      forward();
      TORCH_CHECK(to_string(tracer.report()).find("ln_f") != std::string::npos);
    };
    fmt::print("| {} | {:.2f}× | {:.2f}× |\n", tokens,
               ratio(under_tracer(recorded, forward), forward, 11),
               ratio(with_layers, forward, 11));
  }
}

void generation_table(const std::filesystem::path& folder) {
  const torch::NoGradGuard no_grad;
  llama::Llama model{llama::Config()};
  load_into(model, load(folder / "model.safetensors").under("model"));
  fmt::print("\n| Tokens that SmolLM2 generates | DivergenceTracer |\n|--:|--:|\n");
  for (const int tokens : {24, 96, 192}) {
    const TensorFile recorded = load(folder / fmt::format("reference-{}", tokens));
    const at::Tensor prompt = recorded.at("input.input_ids");
    const Job plain = [&] { model.generate(prompt, tokens); };
    const Job traced = [&] {
      const DivergenceTracer tracer(recorded, model);
      const Divergence report = tracer.report(model.generate(prompt, tokens));
      TORCH_CHECK(report, report);
    };
    fmt::print("| {} | {:.2f}× |\n", tokens, ratio(traced, plain, 3));
  }
  // In 16 bits the port may choose other tokens, so it is fed the recorded ones.
  model.to(torch::kBFloat16);
  const TensorFile recorded = load(folder / "with-noise");
  const auto follow = [&] {
    return model.follow(recorded.at("returned:generate"), recorded.at("input.input_ids").size(1));
  };
  const Job traced = [&] {
    const DivergenceTracer tracer(recorded, model);
    const Divergence report = tracer.report(follow());
    TORCH_CHECK(report || report.cannot_tell, report);
  };
  fmt::print("| 96, in bfloat16 | {:.2f}× |\n", ratio(traced, follow, 3));
}

}  // namespace
}  // namespace lovely::bench

int main(int count, char** arguments) {
  namespace bench = lovely::bench;
  fmt::print("\nA traced layer among 2,000, over one among 200: {:.2f}×\n",
             bench::ratio(bench::traced_stream(2000), bench::traced_stream(200), 7) / 10);
  if (count == 1) return 0;
  bench::distilgpt2_tables(std::filesystem::path(arguments[1]) / "gpt2");
  bench::generation_table(std::filesystem::path(arguments[1]) / "llama");
}
