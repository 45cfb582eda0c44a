// split_2d, masked_mean_over_active_rows, prepare_for_safe_division and MetaDataAssignmentGuard.
#include <atomic>
#include <thread>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

/// The largest gap between autograd's gradient of a scalar function and central differences.
double gradient_error(const std::function<at::Tensor(const at::Tensor&)>& function,
                      const at::Tensor& x) {
  const at::Tensor leaf = x.clone().requires_grad_();
  function(leaf).backward();
  double worst = 0;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const at::Tensor step = at::zeros_like(x);
    step.view(-1)[i] = 1e-6;
    const at::Tensor slope = (function(x + step) - function(x - step)) / 2e-6;
    worst = std::max(worst, (slope - leaf.grad().view(-1)[i]).abs().item<double>());
  }
  return worst;
}

TEST_CASE("split_2d cuts views that join up again") {
  const at::Tensor t = at::arange(100.0).view({5, 10, 2}).requires_grad_();
  const auto chunks = split_2d(t, 2, 4);
  REQUIRE(chunks.size() == 3);
  CHECK(chunks[2].at(2).sizes() == at::IntArrayRef{1, 2, 2});
  CHECK(chunks[1][1].is_alias_of(t));
  CHECK(at::cat({at::cat(chunks[0], 1), at::cat(chunks[1], 1), at::cat(chunks[2], 1)}).equal(t));
  chunks[1][2].sum().backward();
  CHECK(t.grad().sum().item<int>() == 8);

  CHECK(split_2d(t, std::nullopt, 3).at(0).size() == 4);
  CHECK(split_2d(t, INT64_MAX, std::nullopt).at(0).at(0).equal(t));
  CHECK(split_2d(at::ones({0, 4}), 2, 2).at(0).at(1).sizes() == at::IntArrayRef{0, 2});
  CHECK(split_2d(on_fake_device(t), 2, 4)[1][1].cpu().equal(chunks[1][1]));
  CHECK(error_of([&] { (void)split_2d(t, 1, 0); }) ==
        "lovely::split_2d: max_sequence_length must be at least 1, but got 0");
  CHECK_THAT(error_of([] { (void)split_2d(at::ones({3}), 1, 1); }),
             EndsWith("but got the shape [3]"));
  CHECK_THAT(error_of([] { (void)split_2d(at::Tensor(), 1, 1); }), EndsWith("an undefined tensor"));
  CHECK_THAT(error_of([] { (void)split_2d(at::eye(2).to_sparse(), 1, 1); }),
             EndsWith("layout Sparse"));
}

double masked_mean(const at::Tensor& values, const at::Tensor& mask) {
  return masked_mean_over_active_rows(values, mask).item<double>();
}

TEST_CASE("The masked mean weighs each active row the same") {
  const at::Tensor values = torch::tensor({{1.0, 3.0}, {5.0, 7.0}});
  CHECK(masked_mean(values, at::ones({2, 2})) == 4);
  CHECK(masked_mean(values, torch::tensor({{1, 1}, {0, 0}})) == 2);
  CHECK(masked_mean(values, at::zeros({2, 2}, at::kBool)) == 0);
  CHECK(masked_mean(values.to(at::kInt), torch::tensor({{0.25, -9.0}, {0.0, kNan}})) == 4.5);
  for (const at::ScalarType dtype : real_dtypes()) {
    CHECK(masked_mean(values, at::ones({2, 2}).to(dtype)) == 4);
  }
  CHECK(masked_mean(at::ones({0, 3}), at::ones({0, 3})) == 0);
  CHECK(masked_mean(at::ones({3, 0}), at::ones({3, 0})) == 0);

  at::manual_seed(0);
  const at::Tensor x = at::randn({6, 4}, at::kDouble);
  const at::Tensor mask = at::rand({6, 4}) < 0.4;
  std::vector<at::Tensor> rows;
  for (int64_t i = 0; i < 6; ++i) {
    if (mask[i].any().item<bool>()) rows.push_back(x[i].masked_select(mask[i]).mean());
  }
  CHECK(std::abs(masked_mean(x, mask) - at::stack(rows).mean().item<double>()) < 1e-15);
  CHECK(gradient_error([&](const auto& input) { return masked_mean_over_active_rows(input, mask); },
                       x) < 1e-8);
}

TEST_CASE("Masked NaN and Inf reach neither the mean nor its gradient") {
  const at::Tensor values = torch::tensor({{1.0, kNan}, {kInf, -kInf}}).requires_grad_();
  const at::Tensor mean = masked_mean_over_active_rows(values, torch::tensor({{1, 0}, {0, 0}}));
  mean.backward();
  CHECK(mean.item<double>() == 1);
  CHECK(to_vector<double>(values.grad()) == std::vector<double>{1, 0, 0, 0});
}

TEST_CASE("Long rows of large values do not overflow the masked mean") {
  const at::Tensor mask = at::ones({2, 1 << 17}, at::kHalf);
  const at::Tensor half = masked_mean_over_active_rows(mask * 32768, mask);
  CHECK(half.scalar_type() == at::kHalf);
  CHECK(half.item<double>() == 32768);
  CHECK(masked_mean(mask.to(at::kBFloat16) * 0x1p127, mask) == 0x1p127);
}

TEST_CASE("The masked mean never broadcasts") {
  CHECK_THAT(error_of([] {
               masked_mean(at::ones({2, 3}), at::ones({1, 3}));
             }),
             StartsWith("lovely::masked_mean_over_active_rows: ") && EndsWith("[2, 3] and [1, 3]"));
  CHECK_THAT(error_of([] { masked_mean(at::ones({3}), at::ones({3})); }), EndsWith("[3] and [3]"));
  CHECK_THAT(error_of([] {
               masked_mean(at::ones({1, 1}), at::ones({1, 1}, at::kMeta));
             }),
             EndsWith("cpu and meta"));
}

std::vector<double> prepared(const at::Tensor& t, double factor = 100) {
  return to_vector<double>(prepare_for_safe_division(t, factor));
}

TEST_CASE("Safe division moves each element away from zero") {
  using Values = std::vector<double>;
  const double delta = 100 * 0x1p-23 * 4;
  const at::Tensor t = torch::tensor({0.0, -0.0, -4.0, 2.0, -kInf});
  CHECK(prepared(t) == Values{delta, delta, -4 - delta, 2 + delta, -kInf});
  CHECK(prepared(t.to(at::kDouble), 1) ==
        Values{0x1p-50, 0x1p-50, -4 - 0x1p-50, 2 + 0x1p-50, -kInf});
  CHECK(prepared(torch::tensor({0, -4})) == Values{delta, -4 - delta});
  CHECK(prepared(torch::tensor({0.0, kNan})).at(0) == 100 * 0x1p-23);
  CHECK(std::isnan(prepared(torch::tensor({0.0, kNan})).at(1)));
  CHECK(prepared(at::zeros({1}, at::kHalf)) == Values{0x1p-14});
  CHECK(prepared(torch::tensor({0.0, 1e-40}), 0).at(0) == 0x1p-126);
  CHECK(prepare_for_safe_division(at::ones({0}, at::kBool)).scalar_type() == at::kFloat);
  const at::Tensor z = at::complex(torch::tensor({0.0, 0.0}), torch::tensor({0.0, 4.0})).conj();
  CHECK(to_vector<double>(at::view_as_real(prepare_for_safe_division(z))) ==
        Values{delta, 0, 0, -4 - delta});
  const at::Tensor denormal = at::complex(at::full({37}, 1e-45), at::zeros({37}));
  CHECK(prepared(denormal) == Values(37, 0x1p-126 + 0x1p-149));
  CHECK_THAT(error_of([&] { prepared(t, -1); }), EndsWith("finite and at least 0, but got -1"));
  CHECK_THAT(error_of([&] { prepared(t, kNan); }),
             StartsWith("lovely::prepare_for_safe_division: "));
}

TEST_CASE("Safe division leaves nothing at zero, and finite stays finite") {
  Random random(9);
  for (const at::ScalarType dtype : real_dtypes()) {
    for (int recipe = 0; recipe < kRecipes; ++recipe) {
      const at::Tensor t = sample_tensor(dtype, recipe, 300, random);
      const at::Tensor moved = prepare_for_safe_division(t, recipe % 3 == 0 ? 1e300 : 100);
      const at::Tensor before = t.to(moved.scalar_type()).to(at::kDouble);
      const at::Tensor after = moved.to(at::kDouble);
      CAPTURE(dtype, recipe);
      CHECK(after.isfinite().equal(before.isfinite()));
      CHECK(after.ne(0).all().item<bool>());
      CHECK(after.lt(0).equal(before.lt(0)));
      CHECK(!after.abs().lt(before.abs()).any().item<bool>());
    }
  }
}

TEST_CASE("The step of safe division carries no gradient") {
  at::manual_seed(1);
  const auto function = [](const at::Tensor& input) {
    return prepare_for_safe_division(input).reciprocal().sum();
  };
  CHECK(gradient_error(function, at::rand({7}, at::kDouble) + 1) < 1e-8);
  const at::Tensor t = torch::tensor({0.0, 3.4028234e38, -1.0, kInf}).requires_grad_();
  prepare_for_safe_division(t, 1e5).sum().backward();
  CHECK(to_vector<int>(t.grad()) == std::vector<int>{1, 1, 1, 1});
}

TEST_CASE("The arithmetic helpers stay on their device, and never wait for it") {
  const at::Tensor host = torch::tensor({{0.0, 3.0}, {5.0, 7.0}});
  const at::Tensor t = on_fake_device(host);
  const at::Tensor mean = masked_mean_over_active_rows(t, t);
  const at::Tensor moved = prepare_for_safe_division(t);
  CHECK(fake_device().host_reads == 0);
  CHECK(mean.device() == kFake);
  CHECK(mean.item<double>() == 4.5);
  CHECK(to_vector<double>(moved) == prepared(host));
  CHECK(prepare_for_safe_division(host.to(at::kMeta)).is_meta());
  CHECK(masked_mean_over_active_rows(host.to(at::kMeta), host.to(at::kMeta)).is_meta());
}

bool can_materialize() {
  return error_of([] { at::empty({2}, at::kMeta).set_data(at::ones({2})); }) == "no error";
}

TEST_CASE("Under the guard, set_data materialises a module's meta parameters") {
  torch::nn::Module module;
  const at::Tensor handle = module.register_parameter("weight", at::empty({2}, at::kMeta));
  const Warnings warnings;
  CHECK(!can_materialize());
  {
    const MetaDataAssignmentGuard outer;
    { const MetaDataAssignmentGuard inner; }
    module.parameters()[0].set_data(torch::tensor({2.0, 3.0}));
    const at::Tensor elsewhere = at::empty({1}, at::kMeta);
    elsewhere.set_data(on_fake_device(at::ones({1})));
    CHECK(elsewhere.device() == kFake);
    CHECK(error_of([] {
            at::empty({2, 2}, at::kMeta).set_data(at::eye(2).to_sparse());
          }) != "no error");
    CHECK(error_of([] { at::ones({2}).set_data(at::empty({2}, at::kMeta)); }) != "no error");
  }
  CHECK(!can_materialize());
  handle.square().sum().backward();
  CHECK(to_vector<int>(module.parameters()[0].grad()) == std::vector<int>{4, 6});
  CHECK(warnings.text == kNone);
}

TEST_CASE("Meta guards overlap across threads") {
  std::atomic<int> failures{0};
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < 200; ++round) {
        const MetaDataAssignmentGuard guard;
        failures += can_materialize() ? 0 : 1;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(failures == 0);
  CHECK(!can_materialize());
}

TEST_CASE("The masked mean of huge values has a finite gradient") {
  const at::Tensor values = torch::tensor({{1e20, 1.0}}).requires_grad_();
  const at::Tensor mean = masked_mean_over_active_rows(values, at::ones({1, 2}));
  mean.backward(at::full({}, 1e30));
  CHECK_THAT(mean, IsCloseTo(at::full({}, 5e19)));
  CHECK_THAT(values.grad(), IsCloseTo(at::full({1, 2}, 5e29)));
}

TEST_CASE("Safe division gives a large tensor what it gives a small one") {
  Random random(17);
  for (const at::ScalarType dtype :
       {at::kFloat, at::kHalf, at::kDouble, at::kComplexFloat, at::kInt}) {
    for (const int recipe : {2, 4, 8, 9}) {
      const at::Tensor small = dtype == at::kComplexFloat
                                   ? sample_tensor(at::kFloat, recipe, 2000, random).view(dtype)
                                   : sample_tensor(dtype, recipe, 1000, random);
      const at::Tensor large = small.repeat({150, 1}).t().requires_grad_(dtype != at::kInt);
      const at::Tensor result = prepare_for_safe_division(large);
      CAPTURE(dtype, recipe);
      CHECK_THAT(result, IsCloseTo(prepare_for_safe_division(small).repeat({150, 1}).t(),
                                   {dtype == at::kComplexFloat ? 1e-6 : 0, 0, true}));
      if (dtype == at::kInt) continue;
      result.backward(at::full_like(result, 3));
      CHECK_THAT(large.grad(), IsCloseTo(at::full_like(large, 3)));
    }
  }
}

TEST_CASE("to_vector converts long runs as LibTorch does, and names the value that does not fit") {
  at::manual_seed(8);
  const at::Tensor x = at::randn({5000}) * 40;
  for (const at::ScalarType dtype : {at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf,
                                     at::kBFloat16, at::kFloat, at::kDouble}) {
    const at::Tensor t = x.to(dtype);
    CHECK(to_vector<double>(t) == to_vector<double>(t.to(at::kDouble)));
    CHECK(to_vector<int32_t>(t) == to_vector<int32_t>(t.to(at::kInt)));
  }
  x[3000] = 40000;
  CHECK_THAT(error_of([&] { (void)to_vector<int16_t>(x); }), EndsWith("element 3000 is 4.000e+04"));
  CHECK_THAT(error_of([&] { (void)to_vector<int16_t>(x.to(at::kLong)); }),
             EndsWith("element 3000 is 40000"));
}

}  // namespace
}  // namespace lovely::test
