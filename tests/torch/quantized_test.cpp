#include "support/tensors.hpp"

namespace lovely::test {
namespace {

void check_against(const at::Tensor& q, const at::Tensor& expected) {
  CAPTURE(q.scalar_type(), q.sizes(), q.strides());
  const Warnings warnings;
  const Summary summary = summarize(q, with_depth(1));
  CHECK(differences(summary, expected) == kNone);
  CHECK(differences(summary.slices.at(1), expected[1]) == kNone);
  CHECK(to_vector<float>(q) == to_vector<float>(expected));
  CHECK_THAT(repr(q), StartsWith(repr(expected).substr(0, 40)) && ContainsSubstring("zero_point="));
  CHECK_THAT(to_json(summary), ContainsSubstring(R"("dtype":"q)"));
  CHECK(describe(q).element_size == q.element_size());
  CHECK(warnings.text.empty());
}

TEST_CASE("Quantized tensors match their dequantized values") {
  const Warnings deprecated;
  at::manual_seed(8);
  const at::Tensor x = at::randn({5, 7, 9});
  const at::Tensor scales = at::rand({7}, at::kDouble) / 10 + 0.01;
  for (const auto dtype : {at::kQInt8, at::kQUInt8, at::kQInt32, at::kQUInt4x2, at::kQUInt2x4}) {
    const at::Tensor q = at::quantize_per_tensor(x, 0.3, 2, dtype);
    check_against(q, q.dequantize());
    const bool packed = dtype == at::kQUInt4x2 || dtype == at::kQUInt2x4;
    if (!packed) check_against(q.transpose(0, 2)[3], q.dequantize().transpose(0, 2)[3]);
    const at::Tensor by_channel =
        packed ? at::quantize_per_channel(x, scales.to(at::kFloat), at::rand({7}), 1, dtype)
               : at::quantize_per_channel(x, scales, at::arange(7), 1, dtype);
    check_against(by_channel, by_channel.dequantize());
  }
  const at::Tensor large =
      at::quantize_per_channel(at::randn({7, 50000}), scales, at::arange(7), 0, at::kQInt8);
  CHECK(differences(summarize(large), large.dequantize()) == kNone);
}

TEST_CASE("The line and the size of a quantized tensor") {
  const Warnings deprecated;
  CHECK(line(at::quantize_per_tensor(torch::tensor({1.0, 2.0, 3.0}), 0.5, 1, at::kQInt8)) ==
        "tensor[3] qint8 x∈[1.000, 3.000] μ=2.000 σ=1.000 [1.000, 2.000, 3.000]");
  CHECK(line(at::quantize_per_tensor(at::zeros({4096}), 0.5, 1, at::kQUInt4x2)) ==
        "tensor[4096] quint4x2 2 KiB all_zeros");
}

TEST_CASE("A quantized dtype without a quantizer is not guessed at") {
  const Warnings deprecated;
  CHECK(line(at::empty({3}, at::kQInt8)) == "tensor[3] qint8 unreadable: no scale and zero point");
  CHECK_THAT(repr(at::empty({0}, at::kQInt8)),
             StartsWith("tensor([], size=(0,), dtype=torch.qint8"));
}

}  // namespace
}  // namespace lovely::test
