// The ATen reducer, on a stand-in device and on the lazy one.
#include <torch/csrc/lazy/ts_backend/ts_backend_impl.h>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

struct WithoutFloat64 {
  WithoutFloat64() { fake_device().has_float64 = false; }
  ~WithoutFloat64() { fake_device().has_float64 = true; }
};

TEST_CASE("A device without float64 gets the same accuracy, in deterministic mode") {
  Random random(31);
  for (const at::ScalarType dtype : real_dtypes()) {
    std::optional<WithoutFloat64> limited;
    if (dtype != at::kDouble) limited.emplace();
    for (int recipe = 0; recipe < kRecipes; ++recipe) {
      const at::Tensor t =
          random_view(sample_tensor(dtype, recipe, 1 + pick(random, 20000), random), random);
      const at::Tensor there = on_fake_device(t);
      at::globalContext().setDeterministicAlgorithms(true, false);
      const Summary summary = summarize(there);
      at::globalContext().setDeterministicAlgorithms(false, false);
      CAPTURE(dtype, recipe, t.sizes());
      CHECK(differences(summary, t, t.numel() <= 4096 ? kTight : aten_tolerances(t)) == kNone);
      CHECK(fake_device().host_reads <= (t.is_floating_point() ? 3 : 2));
    }
  }
}

TEST_CASE("Scratch stays under 32 MiB, and the host reads little") {
  at::manual_seed(0);
  const at::Tensor x = at::randn({2500, 2700});
  x[5][5] = kNan;
  for (const at::Tensor& t :
       {x, x.t(), x.to(at::kHalf).t(), x.to(at::kDouble), (x * 1e17).to(at::kLong).t(), x.gt(0),
        x.to(at::kComplexFloat).t(), x.to(at::kComplexDouble).t()}) {
    const at::Tensor there = on_fake_device(t);
    const int64_t before = fake_device().allocated;
    const Summary summary = summarize(there);
    CAPTURE(t.scalar_type(), t.strides());
    CHECK(summary.reducer == "aten");
    CHECK(summary.reducer_reason == "this device has no fused kernel");
    CHECK(summary.stats.value().histogram == summarize(t).stats->histogram);
    CHECK(fake_device().peak - before <= 32 << 20);
    CHECK(fake_device().allocated == before);
    CHECK(fake_device().host_reads == (summary.stats->nan > 0 ? 3 : 2));
    // At most 13 numbers for each chunk of at least 2^19 elements, and 10 counts.
    CHECK(fake_device().bytes_read <= (t.numel() / (1 << 19) + 1) * 13 * 8 + 10 * 8);
  }
}

TEST_CASE("Complex magnitudes on a device use its float64, or else the host's") {
  at::manual_seed(1);
  const at::Tensor z = at::complex(at::rand({9000}), at::rand({9000}));
  const Stats huge = summarize(on_fake_device(z * 3e38)).stats.value();
  CHECK(huge.pos_inf == 0);
  CHECK(huge.histogram == summarize(z * 3e38).stats->histogram);
  const WithoutFloat64 limited;
  CHECK(differences(summarize(on_fake_device(z)), z.to(at::kComplexDouble).abs(), kLoose) == kNone);
  const Summary streamed = summarize(on_fake_device(z * 3e38));
  CHECK((streamed.stats->pos_inf == 0 && streamed.stats->histogram == huge.histogram));
  CHECK_THAT(streamed.reducer_reason, ContainsSubstring("float64"));
}

TEST_CASE("A small tensor on a device takes one read, whatever is shown") {
  const at::Tensor t = on_fake_device(torch::tensor({{1.0, 2.0}, {3.0, 4.0}}));
  const Summary summary = summarize(t, with_depth(1));
  CHECK(fake_device().host_reads == 1);
  CHECK(to_string(summary.slices.at(1)) ==
        "tensor[2] μ=3.500 σ=0.707 privateuseone:0 [3.000, 4.000]");
  CHECK(summary.reducer_reason == "few enough stored elements to copy");
  CHECK(repr(t[0]) == "tensor([1., 2.], device='privateuseone:0')");
}

TEST_CASE("Views on a device cost what they store or show") {
  const at::Tensor t = on_fake_device(at::arange(100000.0));
  CHECK(repr(t) ==
        "tensor([0.0000e+00, 1.0000e+00, 2.0000e+00,  ..., 9.9997e+04, 9.9998e+04,\n"
        "        9.9999e+04], device='privateuseone:0')");
  CHECK(fake_device().bytes_read == 24);
  CHECK(summarize(at::_neg_view(t).expand({1 << 30, -1})).stats->min == Number(-99999));
}

TEST_CASE("device_memory gives the allocator's figures") {
  const at::Tensor t = on_fake_device(at::ones({1000}));
  const std::optional<DeviceMemory> memory = device_memory(at::kPrivateUse1);
#if TORCH_VERSION_MINOR >= 10
  CHECK(to_json(memory.value()) == R"({"version":1,"allocated":4000,"peak":4000,"reserved":8000})");
#else
  CHECK(!memory);
#endif
  CHECK_THAT(error_of([] {
               (void)device_memory({at::kPrivateUse1, 3});
             }),
             EndsWith("below 1, but got privateuseone:3"));
}

TEST_CASE("The lazy device") {
  torch::lazy::InitTorchScriptBackend();
  Random random(32);
  for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kLong, at::kInt, at::kBool}) {
    for (const int recipe : {1, 8}) {
      for (const size_t count : {6U, 10000U}) {
        const at::Tensor t = sample_tensor(dtype, recipe, count, random).view({2, -1});
        const Summary summary = summarize(t.to(at::kLazy).t());
        CAPTURE(dtype, recipe, count);
        CHECK(differences(summary, t, aten_tolerances(t)) == kNone);
        CHECK(summary.device == "lazy:0");
      }
    }
  }
}

}  // namespace
}  // namespace lovely::test
