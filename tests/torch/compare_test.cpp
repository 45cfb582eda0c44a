#include <malloc.h>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

TEST_CASE("compare says why two tensors are not close") {
  const at::Tensor expected = torch::tensor({{100.0, 1.0, kInf}, {0.0, 5.0, kInf}});
  const at::Tensor actual = torch::tensor({{102.0, 1.5, kInf}, {kNan, 5.0, 7.0}});
  const Comparison result = compare(actual, expected);
  CHECK(!result);
  CHECK(to_string(result) ==
        "not close: 4 of 6 differ (66.7%) at rtol=1.3e-06, atol=1e-05\n"
        "  worst absolute error 2.000e+00 at [0, 0]: 102, expected 100\n"
        "  worst relative error 5.000e-01 at [0, 1]: 1.5, expected 1\n"
        "  relative L2 error 2.059e-02, over the finite pairs\n"
        "  NaN in 1 pair\n  Inf in 1 pair\n"
        "  actual    " +
            line(actual) + "\n  expected  " + line(expected));
  CHECK_THAT(to_json(result),
             ContainsSubstring(
                 R"("worst_relative":{"error":0.5,"index":[0,1],"actual":1.5,"expected":1.0})"));
  CHECK(compare(at::ones({3, 1}), at::ones({3})).problem == "the shape is [3, 1], not [3]");
  CHECK(compare(at::ones({3}), at::ones({3}, at::kHalf)).problem ==
        "the dtype is float32, not float16");
  CHECK(compare(at::ones({3}), at::ones({3}, at::kMeta)).problem == "expected is meta");
  CHECK(compare(at::Tensor(), at::ones({3})).problem == "actual is undefined");
  CHECK(compare(at::Tensor(), at::Tensor()).problem == "both are undefined");
  CHECK(compare(at::ones({0}), at::ones({0})));
}

TEST_CASE("Tolerances depend on the dtype, and integers compare exactly") {
  const at::Tensor big = at::full({1}, int64_t{1} << 62, at::kLong);
  CHECK(compare(big + 1, big).worst_absolute.value().error == 1);
  CHECK(!compare(big + 1, big));
  CHECK(compare(big + 1, big, {0, 1}));
  const at::Tensor nan = at::full({1}, kNan);
  CHECK(!compare(nan, nan));
  CHECK(compare(nan, nan, {{}, {}, true}));
  CHECK(compare(at::full({1}, 0.1), at::full({1}, 0.1, at::kHalf), {{}, {}, false, false}));
  CHECK(error_of([&] { (void)compare(nan, nan, {-1}); }) ==
        "lovely::compare: rtol must be at least 0, but got -1");

  at::manual_seed(4);
  for (const auto& [dtype, rtol, atol] :
       {std::tuple{at::kHalf, 1e-3, 1e-5}, std::tuple{at::kBFloat16, 1.6e-2, 1e-5},
        std::tuple{at::kFloat, 1.3e-6, 1e-5}, std::tuple{at::kDouble, 1e-7, 1e-7},
        std::tuple{at::kComplexFloat, 1.3e-6, 1e-5}}) {
    const at::Tensor expected = (at::randn({300, 301}, dtype) * 30).t();
    const at::Tensor actual =
        (expected * (1 + at::randn({301, 300}, at::kDouble) * rtol)).to(dtype);
    const at::Tensor a = actual.to(at::kComplexDouble);
    const at::Tensor b = expected.to(at::kComplexDouble);
    const at::Tensor wrong = at::isclose(a, b, rtol, atol).logical_not();
    const Comparison result = compare(actual, expected);
    const auto worst = ((a - b).abs() * wrong).argmax().item<int64_t>();
    CAPTURE(dtype);
    CHECK(result.mismatches == wrong.sum().item<int64_t>());
    CHECK(result.worst_absolute.value().index == std::vector<int64_t>{worst / 300, worst % 300});
  }
}

#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
TEST_CASE("compare brings a device's tensor to the host in small pieces") {
  const auto heap_bytes = [] {
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  const at::Tensor x = at::randn({2048, 2048}).t();
  const at::Tensor there = on_fake_device(x);
  const int64_t before = heap_bytes();
  int64_t most = 0;
  fake_device().after_read = [&] { most = std::max(most, heap_bytes() - before); };
  const Comparison result = compare(there, x);
  fake_device().after_read = nullptr;
  CHECK((result && result.compared == x.numel()));
  CHECK(most > 0);
  CHECK(most < static_cast<int64_t>(x.nbytes()) / 4);
}
#endif

TEST_CASE("compare works across layouts") {
  CHECK(compare(at::eye(4).to_sparse(), at::eye(4)));
  CHECK(compare(at::eye(4) * 2, at::eye(4).to_sparse()).worst_absolute.value().actual.real ==
        Number(2));
  const auto nested = [](int64_t a, int64_t b) {
    return at::_nested_tensor_from_tensor_list({at::ones({a}), at::ones({b})});
  };
  CHECK(compare(nested(1, 2), nested(1, 2)));
  CHECK(!compare(nested(1, 2), nested(2, 1)));
}

TEST_CASE("Containers and modules compare by key, and lead with the first difference") {
  torch::nn::Sequential model(torch::nn::Linear(2, 2), torch::nn::Linear(2, 2));
  CHECK(to_string(compare(model, model->named_parameters())) ==
        "close: 0 of 4 tensors differ, 0 missing, 0 extra");
  torch::OrderedDict<std::string, at::Tensor> saved;
  saved.insert("0.weight", model->parameters()[0]);
  saved.insert("1.weight", model->parameters()[2] + 1);
  saved.insert("0.bias", at::ones({3}));
  saved.insert("\x1b[2J", at::ones({1}));
  const ContainerComparison result = compare(*model, saved);
  CHECK(!result);
  CHECK_THAT(to_string(result),
             StartsWith("1.weight: not close: 4 of 4 differ (100%)") &&
                 EndsWith("\n0.bias: not close: the shape is [2], not [3]\nmissing: \\x1b[2J\n"
                          "extra: 1.bias\nnot close: 2 of 3 tensors differ, 1 missing, 1 extra"));
  CHECK_THAT(to_json(result), ContainsSubstring(R"("missing":["\u001b[2J"],"extra":["1.bias"])"));
}

TEST_CASE("Catch2 gets a matcher, and summaries in its messages") {
  const at::Tensor t = torch::tensor({1.0, 2.0});
  CHECK_THAT(t + 1e-6, IsCloseTo(t));
  CHECK_THAT(t + 0.1, IsCloseTo(t, {0, 0.2}));
  CHECK_THAT(std::vector{t}, !IsCloseTo(std::vector{t + 1}));
  const IsCloseTo matcher(t);
  CHECK(!matcher.match(t + 1));
  CHECK_THAT(matcher.describe(), ContainsSubstring("2 of 2 differ"));
  CHECK(Catch::Detail::stringify(t) == line(t));
}

TEST_CASE("compare does not overflow, nor round a share to all") {
  const at::Tensor huge = at::view_as_complex(at::full({1, 2}, 1.7e308, at::kDouble));
  CHECK(!compare(huge * 0, huge));
  CHECK(compare(huge, huge * (1 + 1e-12)));
  const at::Tensor largest = at::full({1}, 1.7e308, at::kDouble);
  CHECK(!compare(-largest, largest, {1.5, 0}));
  CHECK(compare(-largest, largest, {2.5, 0}));
  CHECK_THAT(to_string(compare(at::arange(10000), at::zeros({10000}, at::kLong))),
             ContainsSubstring("9999 of 10000 differ (>99.9%)"));
}

}  // namespace
}  // namespace lovely::test
