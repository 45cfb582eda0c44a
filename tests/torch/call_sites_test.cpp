// The checks of check.hpp, and the formatter of fmt.hpp.
#include "lovely/check.hpp"
#include "lovely/fmt.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

TEST_CASE("a failed check has the place, the expression, the rule and the summary") {
  const at::Tensor x = torch::tensor({0.0, 1.0, -1.0});
  const std::string place = fmt::format("call_sites_test.cpp:{}: ", __LINE__ + 1);
  const std::string finite = error_of([&] { LOVELY_CHECK_FINITE(x.log()); });
  CHECK(
      finite ==
      place +
          "x.log() must be finite, but is tensor[3] zeros=33.3% -Inf!(1) NaN!(1) [-inf, 0., nan]");
  const size_t batch = 2;
  CHECK_THAT(
      error_of([&] {
        LOVELY_CHECK_SHAPE(x.view({1, 3}), {batch, -1});
      }),
      ContainsSubstring(": x.view({1, 3}) must have the shape [2, -1], but is tensor[1, 3] x∈["));
  CHECK(error_of([&] { LOVELY_CHECK_SHAPE(x, {-2}); }) ==
        "LOVELY_CHECK_SHAPE: each size must be at least -1, but got [-2]");
}

TEST_CASE("the check for finite values agrees with isfinite, under any options") {
  const OptionsGuard guard(options_with(&Options::plain, true));
  Random random(19);
  for (const at::ScalarType dtype : real_dtypes()) {
    for (int recipe = 0; recipe < kRecipes; ++recipe) {
      const at::Tensor t =
          random_view(sample_tensor(dtype, recipe, 1 + pick(random, 300), random), random);
      CAPTURE(dtype, recipe);
      CHECK((error_of([&] { LOVELY_CHECK_FINITE(t); }) == "no error") ==
            t.to(at::kDouble).isfinite().all().item<bool>());
    }
  }
  CHECK_NOTHROW(LOVELY_CHECK_FINITE(torch::empty({0})));
  CHECK_THROWS_AS(LOVELY_CHECK_FINITE(torch::eye(2).div(0).to_sparse()), c10::Error);
}

TEST_CASE("values that cannot be read are not finite by default") {
  const at::Tensor freed = torch::ones({4});
  freed.storage().set_nbytes(0);
  for (const at::Tensor& t : {at::Tensor(), freed, torch::ones({2}, torch::kMeta)})
    CHECK_THAT(error_of([&] { LOVELY_CHECK_FINITE(t); }),
               ContainsSubstring("must have values that can be checked"));
}

TEST_CASE("the check of a shape takes wildcards and any list, and reads no data") {
  const at::Tensor t = on_fake_device(torch::ones({2, 5, 64}));
  int calls = 0;
  const auto counted = [&] { return ++calls, t; };
  LOVELY_CHECK_SHAPE(counted(), {2, -1, 64});
  LOVELY_CHECK_SHAPE(t, t.sizes());
  LOVELY_CHECK_SHAPE(t, std::vector<int64_t>{-1, 5, -1});
  CHECK(calls == 1);
  CHECK(fake_device().operators + fake_device().host_reads == 0);

  const at::Tensor ragged =
      torch::nested::nested_tensor({torch::ones({2, 4}), torch::ones({3, 4})});
  CHECK_NOTHROW(LOVELY_CHECK_SHAPE(ragged, {2, -1, 4}));
  CHECK_THROWS_AS(LOVELY_CHECK_SHAPE(ragged, {2, 3, 4}), c10::Error);
  CHECK_NOTHROW(LOVELY_CHECK_SHAPE(torch::ones({}), {}));
  CHECK_NOTHROW(LOVELY_CHECK_SHAPE(torch::ones({0}, torch::kMeta), {0}));
  CHECK_THROWS_AS(LOVELY_CHECK_SHAPE(t, {2, 5}), c10::Error);
  CHECK_THROWS_AS(LOVELY_CHECK_SHAPE(t, {-1, -1, -1, -1}), c10::Error);
  CHECK_THROWS_AS(LOVELY_CHECK_SHAPE(at::Tensor(), {}), c10::Error);
  CHECK_THROWS_AS(LOVELY_CHECK_SHAPE(at::Tensor(), {0}), c10::Error);
}

TEST_CASE("fmt prints a tensor, with a precision, a notation and a width") {
  const at::Tensor t = torch::tensor(1.0 / 3);
  CHECK(fmt::format("{}", t) == "tensor 0.333");
  CHECK(fmt::format("{:.5}", torch::arange(3.0)) ==
        "tensor[3] x∈[0., 2.00000] μ=1.00000 σ=1.00000 [0., 1.00000, 2.00000]");
  CHECK(fmt::format("{:.{}} {}", t, 1, "next") == "tensor 0.3 next");
  CHECK(fmt::format("{1:.{0}e}", 2U, t) == "tensor 3.33e-01");
  CHECK(fmt::format("{:.1f}", t * 3e4) == "tensor 10000.0");
  CHECK(fmt::format("{:.>13.1}|{:·<13}|{:14}|", t, t, t) ==
        "...tensor 0.3|tensor 0.333·|tensor 0.333  |");
  const OptionsGuard guard(options_with(&Options::precision, 2));
  CHECK(fmt::format("{}", t) == "tensor 0.33");
  for (const char* wrong : {"{:d}", "{:.}", "{:.101}", "{:.99999999999}", "{:.{}}", "{:.{"})
    CHECK_THROWS_AS(fmt::format(fmt::runtime(wrong), t, -1), fmt::format_error);
}

}  // namespace
}  // namespace lovely::test
