// `compare` and the layer tracer on a real GPU.
#include "gpu/check.hpp"
#include "lovely/compare.hpp"
#include "lovely/divergence.hpp"
#include "support/ports.hpp"

namespace lovely::gpu {
namespace {

std::string numbers_of(const Comparison& result) {
  const auto place = [](const auto& worst) { return worst ? c10::Join(",", worst->index) : ""; };
  return fmt::format("{} {} {} {} [{}] [{}] {:.5e}", result.problem, result.mismatches,
                     result.nan_mismatches, result.inf_mismatches, place(result.worst_absolute),
                     place(result.worst_relative), result.relative_l2.value_or(-1));
}

GPU_CHECK(compare) {
  torch::manual_seed(3);
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong,
                                     at::kChar, at::kBool, at::kComplexFloat}) {
    for (int round = 0; round < 6; ++round) {
      const at::Tensor x = torch::randn({round == 5 ? 9000 : 900, 1300}) * 20;
      at::Tensor y = round == 0 ? x.clone() : x + torch::randn_like(x) * std::pow(10, round - 6);
      if (round == 3 && at::isFloatingType(dtype))
        y[5].narrow(0, 7, 2).copy_(torch::tensor({NAN, INFINITY}));
      const auto judged = [&](c10::Device ours, c10::Device theirs) {
        const at::Tensor a = y.to(dtype).to(ours);
        const at::Tensor b = x.to(dtype).to(theirs);
        return numbers_of(round == 4 ? compare(a.t(), b.t()) : compare(a, b));
      };
      const std::string right = judged(at::kCPU, at::kCPU);
      expect_same(judged(kGpu, kGpu), right, c10::str(dtype, ", round ", round));
      expect_same(judged(kGpu, at::kCPU), right, c10::str(dtype, " across devices"));
    }
  }
}

template <class Reference, class Run>
void expect_departure(const Reference& reference, Run run, const std::string& layer,
                      const std::string& what) {
  const DivergenceTracer tracer(reference);
  run();
  const Divergence report = tracer.report();
  expect(layer.empty() ? static_cast<bool>(report) : report.first == layer,
         what + ": " + to_string(report));
}

GPU_CHECK(ports) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16}) {
      const test::PortedModel transformer = test::make_transformer(seed).to(dtype, kGpu);
      for (const auto& [bug, layer] : std::map<std::string, std::string>{
               {"", ""}, {"no mask", "h.1.proj"}, {"relu for gelu", "h.1.act"}}) {
        expect_departure(
            transformer.recording(), [&, &bug = bug] { test::run_transformer(transformer, bug); },
            layer, c10::str("transformer, ", dtype, ", ", bug));
      }
      const test::PortedModel net = test::make_convnet(seed).to(dtype, kGpu);
      for (const auto& [bug, layer] : std::map<std::string, std::string>{
               {"", ""}, {"folded", ""}, {"nhwc", ""}, {"kernel flipped", "b.1.first.conv"}}) {
        expect_departure(
            net.reference, [&, &bug = bug] { test::run_convnet(net, bug); }, layer,
            c10::str("convnet, ", dtype, ", ", bug));
      }
    }
  }

  // cuDNN rounds a convolution of this size to TF32, unless it is told not to.
  const at::Tensor x = torch::randn({8, 64, 56, 56});
  const at::Tensor weight = torch::randn({64, 64, 3, 3}) / 24;
  const test::Named reference{{"input", x}, {"output", torch::conv2d(x, weight)}};
  expect_departure(
      reference, [&] { torch::conv2d(x.to(kGpu), weight.to(kGpu)); }, "", "a wide convolution");
}

}  // namespace
}  // namespace lovely::gpu
