#include "lovely/trace.hpp"

#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/jit.h>

#include <thread>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

TORCH_LIBRARY(lovely_test, library) {
  library.def("spoil(Tensor x) -> Tensor", [](const at::Tensor& x) {
    at::Tensor y = at::empty_like(x);
    std::fill_n(y.data_ptr<float>(), y.numel(), NAN);
    return y;
  });
}

std::optional<NanFinding> trace(const std::function<void()>& run,
                                const TraceOptions& options = {}) {
  const Warnings warnings;
  const NanTracer tracer(options);
  run();
  CHECK(warnings.text == kNone);
  return tracer.first();
}

std::string headline(const std::function<void()>& run, const TraceOptions& options = {}) {
  const std::optional<NanFinding> finding = trace(run, options);
  const std::string text = finding ? without_sites(*finding) : "quiet";
  return text.substr(0, text.find('\n'));
}

at::Tensor mixed() { return torch::tensor({{4.0, 1.0}, {-1.0, -4.0}}); }

TEST_CASE("The tracer reports the operator, its tensors, the index and what came before") {
  const at::Tensor x = mixed();
  const NanFinding finding = trace([&] { x.mul(4).t().sqrt().sum(); }).value();
  CHECK(without_sites(finding) ==
        "NaN made by aten::sqrt, in result at [0, 1]\n"
        "  input  self: tensor[2, 2] n=4 x∈[-16.000, 16.000] μ=0. σ=13.466 [[16.000, -4.000], "
        "[4.000, -16.000]]\n"
        "  output result: tensor[2, 2] n=4 μ=3.000 σ=1.414 NaN!(2) [[4.000, nan], [2.000, nan]]\n"
        "Before it, oldest first:\n"
        "  aten::mul -> tensor[2, 2] n=4 x∈[-16.000, 16.000] μ=0. σ=13.466 [[16.000, 4.000], "
        "[-4.000, -16.000]]");
  CHECK_THAT(
      to_json(finding),
      StartsWith(R"({"version":1,"is_inf":false,"from_outside":false,"call":{"op":"aten::sqrt",)"));
  const at::Tensor large = at::ones({500, 500});
  large[400][7] = -1;
  CHECK(trace([&] { large.log(); })->index == std::vector<int64_t>{400, 7});
}

TEST_CASE("A backward finding names the node and its forward operator, on any thread") {
  for (const at::Tensor& x : {at::zeros({1}), on_fake_device(at::zeros({1}))}) {
    x.requires_grad_();
    std::thread::id where;
    TraceOptions options;
    options.on_finding = [&](const NanFinding&) { where = std::this_thread::get_id(); };
    CHECK(headline([&] { (x.sqrt() * 0).sum().backward(); }, options) ==
          "NaN made by SqrtBackward0, the backward of aten::sqrt, in result of aten::div at [0]");
    CHECK((where == std::this_thread::get_id()) == x.is_cpu());
  }
  CHECK_THAT(headline([] { std::thread([] { mixed().log(); }).join(); }),
             StartsWith("NaN made by aten::log"));
}

TEST_CASE("The tracer finds the cause in softmax") {
  CHECK(headline([] {
          at::ones({2, 3}).index_fill(0, torch::tensor({1}), -kInf).softmax(1);
        }) == "NaN made by aten::softmax, in result at [1, 0]");
  TraceOptions options;
  options.history = 1;
  const auto underflow = [] {
    torch::tensor({0.0, 200.0, 200.0}).softmax(0).log().neg().add(1).mul(at::zeros({3}));
  };
  const NanFinding finding = trace(underflow, options).value();
  CHECK(finding.call.op == "aten::mul");
  CHECK(finding.before.size() == 1);
  CHECK_THAT(without_sites(finding),
             ContainsSubstring("was made by:\n  aten::log -> tensor[3] μ=-0.693 σ=0. -Inf!(1)"));
  options.inf = true;
  CHECK(headline(underflow, options) == "Inf made by aten::log, in result at [0]");
}

TEST_CASE("The tracer is quiet on empty memory, masks and healthy training") {
  TraceOptions with_inf;
  with_inf.inf = true;
  at::globalContext().setDeterministicAlgorithms(true, false);  // Fills empty memory with NaN.
  const auto fill_in_parts = [] {
    at::Tensor buffer = at::empty({4, 4}).t().clone().to(at::kDouble);
    buffer[0].copy_(at::randn({4}));
    buffer.index_put_({torch::tensor({1})}, 1);
    at::cat({buffer, buffer}).repeat({1, 2});
    at::zeros_like(buffer).resize_({99});
    at::mul_out(buffer, at::ones({4, 4}, at::kDouble), at::ones({4}, at::kDouble));
  };
  CHECK(headline(fill_in_parts, with_inf) == "quiet");
  at::globalContext().setDeterministicAlgorithms(false, false);

  const auto train = [] {
    at::manual_seed(0);
    torch::nn::TransformerEncoderLayer layer(
        torch::nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(16));
    torch::optim::AdamW optimizer(layer->parameters());
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      const at::Tensor causal = at::full({5, 5}, -kInf).triu(1);
      layer(at::randn({5, 3, 8}), causal).square().mean().backward();
      torch::nn::utils::clip_grad_norm_(layer->parameters(), 1);
      optimizer.step();
    }
    // Their backward formulas compute a NaN, and mask it.
    const at::Tensor zeros = at::zeros({3}).requires_grad_();
    (zeros.norm() + zeros.pow(at::zeros({3})).sum()).backward();
  };
  CHECK(headline(train) == "quiet");
  CHECK(headline(
            [] {
              at::ones({3, 3}).masked_fill(at::ones({3, 3}).triu(1) > 0, -kInf).mul(2).softmax(1);
            },
            with_inf) == "quiet");
}

TEST_CASE("The tracer covers in-place, out, foreach, custom and scripted operators") {
  const NanFinding in_place = trace([] { mixed().sqrt_(); }).value();
  CHECK((!in_place.from_outside && in_place.call.inputs.at(0).summary.stats->min == Number(-4)));
  at::Tensor stale = at::full({2, 2}, kNan);
  CHECK(headline([&] { at::sqrt_out(stale, mixed()); }) ==
        "NaN made by aten::sqrt, in out at [1, 0]");
  CHECK(headline([] {
          at::_foreach_sqrt_({at::ones({1}), mixed()});
        }) == "NaN made by aten::_foreach_sqrt_, in self[1] at [1, 0]");
  const auto spoil = c10::Dispatcher::singleton()
                         .findSchemaOrThrow("lovely_test::spoil", "")
                         .typed<at::Tensor(const at::Tensor&)>();
  CHECK(headline([&] { spoil.call(at::ones({1})); }) ==
        "NaN made by lovely_test::spoil, in result at [0]");
  const auto script = torch::jit::compile("def f(x):\n  return torch.acos(x + 1) * 2\n");
  CHECK(headline([&] { script->run_method("f", mixed()); }) ==
        "NaN made by aten::acos, in result at [0, 0]");
  const c10::InferenceMode inference;
  CHECK_THAT(headline([] { mixed().sqrt(); }), StartsWith("NaN made by aten::sqrt"));
}

TEST_CASE("The tracer sees running statistics, and sums of gradients") {
  const auto batch_of_one = [] {
    at::batch_norm(at::ones({1, 2}), {}, {}, at::zeros({2}), at::ones({2}), true, 0.1, 1e-5, false);
  };
  CHECK(headline(batch_of_one) == "NaN made by aten::batch_norm, in running_var at [0]");
  const at::Tensor x = at::zeros({1}).requires_grad_();
  CHECK_THAT(headline([&] { (x.sqrt() - x.sqrt()).sum().backward(); }),
             StartsWith("NaN made by SqrtBackward0") && ContainsSubstring(" of aten::add"));
}

TEST_CASE("A NaN from outside is reported as that") {
  const at::Tensor loaded = torch::tensor({1.0, kNan});
  CHECK(headline([&] { loaded.clone().exp(); }) ==
        "NaN entered from outside, first seen by aten::exp, in result at [1]");
  CHECK(trace([] { at::ones({1}).add(kNan); })->from_outside);
}

TEST_CASE("Operators and scopes can be exempt") {
  const at::Tensor x = mixed().requires_grad_();
  const auto guarded_root = [&] { at::where(x > 0, x.sqrt(), 0); };
  CHECK_THAT(headline(guarded_root), StartsWith("NaN made by aten::sqrt"));
  TraceOptions options;
  options.exempt = {"aten::sqrt"};
  CHECK(headline(guarded_root, options) == "quiet");
  CHECK(headline([] { mixed().sqrt_(); }, {false, {"sqrt"}}) == "quiet");
  CHECK(headline([&] {
          const NanTracer::Exempt exempt;
          x.log().exp();
        }) == "quiet");
  const at::Tensor zero = at::zeros({1}).requires_grad_();
  CHECK(headline([&] { torch::autograd::grad({(zero.sqrt() * 0).sum()}, {zero}); }, options) ==
        "quiet");
}

TEST_CASE("A tracer can throw at a check, start again, and outlive an operator that throws") {
  NanTracer tracer;

  CHECK(error_of([] { at::ones({2}).add_(at::ones({3})); }) != "no error");
  tracer.check();
  mixed().sqrt();
  mixed().log();
  CHECK_THAT(error_of([&] { tracer.check(); }),
             StartsWith("lovely::NanTracer: NaN made by aten::sqrt"));
  tracer.reset();
  mixed().log();
  CHECK(tracer.first().value().call.op == "aten::log");
}

}  // namespace
}  // namespace lovely::test
