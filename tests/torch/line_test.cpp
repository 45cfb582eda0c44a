// The reference lines of docs/format.md.
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

at::Tensor reference_randoms() {
  at::manual_seed(42);
  return at::randn({100});
}

at::Tensor spicy() {
  at::Tensor t = reference_randoms().slice(0, 0, 12).clone();
  t[0] *= 10000;
  t[1] /= 10000;
  t[3] = kInf;
  t[4] = -kInf;
  t[5] = kNan;
  return t.reshape({2, 6});
}

TEST_CASE("Reference lines of floats") {
  const at::Tensor r = reference_randoms();
  CHECK(line(r[0]) == "tensor 1.927");
  CHECK(line(r.slice(0, 0, 2)) == "tensor[2] μ=1.707 σ=0.311 [1.927, 1.487]");
  CHECK(line(r.slice(0, 0, 6).view({2, 3})) ==
        "tensor[2, 3] n=6 x∈[-2.106, 1.927] μ=0.276 σ=1.594 "
        "[[1.927, 1.487, 0.901], [-2.106, 0.678, -1.235]]");
  CHECK(line(r.slice(0, 0, 11)) == "tensor[11] x∈[-2.106, 1.927] μ=0.046 σ=1.384");
  CHECK(line(spicy()) ==
        "tensor[2, 6] n=12 x∈[-1.605, 1.927e+04] μ=2.141e+03 σ=6.423e+03 +Inf! -Inf! NaN!");
  CHECK(line(at::full({11}, kNan)) == "tensor[11] NaN!");
  CHECK(line(at::zeros({12})) == "tensor[12] all_zeros");
  CHECK(line(at::zeros({3})) == "tensor[3] all_zeros [0., 0., 0.]");
  CHECK(line(at::ones({100})) == "tensor[100] x∈[1.000, 1.000] μ=1.000 σ=0.");
  CHECK(line(at::full({3}, 3e38)) ==
        "tensor[3] x∈[3.000e+38, 3.000e+38] μ=3.000e+38 σ=0. [3.000e+38, 3.000e+38, 3.000e+38]");
}

TEST_CASE("Reference lines of other dtypes") {
  CHECK(line(torch::tensor({1, 2, 3}, at::kInt)) ==
        "tensor[3] i32 x∈[1, 3] μ=2.000 σ=1.000 [1, 2, 3]");
  CHECK(line(at::arange(100)) == "tensor[100] i64 x∈[0 |██████████| 99] μ=49.500 σ=29.011");
  CHECK(line(torch::tensor({true, false, true})) ==
        "tensor[3] bool x∈[False, True] μ=0.667 σ=0.577 [True, False, True]");
  CHECK(line(torch::tensor({1., 2., 3.}).to(at::kFloat8_e4m3fn)) ==
        "tensor[3] float8_e4m3fn x∈[1.000, 3.000] μ=2.000 σ=1.000 [1.000, 2.000, 3.000]");
  if (const auto e8m0 = find_dtype("Float8_e8m0fnu")) {
    CHECK(line(torch::tensor({1., 2., 3., -4., 5., 6.}).to(*e8m0)) ==
          "tensor[6] float8_e8m0fnu x∈[1.000, 8.000] μ=3.833 σ=2.401 "
          "[1.000, 2.000, 4.000, 4.000, 4.000, 8.000]");
  }
  CHECK(line(at::full({}, INT64_MAX, at::kLong)) == "tensor i64 9223372036854775807");
}

TEST_CASE("Reference lines without values") {
  CHECK(line(at::Tensor()) == "tensor undefined");
  CHECK(line(at::empty({0, 0, 0}, at::kHalf)) == "tensor[0, 0, 0] f16 empty");
  CHECK(line(at::empty({3, 0})) == "tensor[3, 0] n=0 empty");
  CHECK(line(at::empty({3, 3}, at::kMeta)) == "tensor[3, 3] n=9 meta meta");
}

#if __has_include(<ATen/core/NamedTensor.h>)
TEST_CASE("Reference line with dimension names") {
  const Warnings experimental;
  const auto name = [](const char* text) {
    return at::Dimname::fromSymbol(at::Symbol::dimname(text));
  };
  const at::Tensor t =
      at::zeros({2, 3, 4}).refine_names({name("N"), name("C"), at::Dimname::wildcard()});
  CHECK(line(t) == "tensor[N=2, C=3, 4] n=24 all_zeros");
  CHECK_THAT(line(t, with_depth(1)), EndsWith("\n  tensor[C=3, 4] n=12 all_zeros"));
  CHECK_THAT(repr(t), EndsWith("names=('N', 'C', None))"));
}
#endif

TEST_CASE("Reference lines with gradients") {
  at::manual_seed(1);
  const at::Tensor g = at::randn({10, 10}, at::kDouble).requires_grad_();
  const std::string start =
      "tensor[10, 10] f64 n=100 x∈[-3.705 |▁ ▂▂▇█▇█▃▂| 2.537] μ=0.105 σ=1.066 ";
  CHECK(line(g) == start + "grad=None");
  // Python makes a tensor of the 1; C++ would pick the scalar overload, AddBackward1.
  CHECK(line(g + at::ones({})) ==
        "tensor[10, 10] f64 n=100 x∈[-2.705 |▁ ▂▂▇█▇█▃▂| 3.537] μ=1.105 σ=1.066 "
        "grad (non-leaf) AddBackward0");
  (g + 1).prod().backward();
  g.grad()[0][0] = -kInf;
  CHECK(line(g) ==
        start + "grad={ x∈[-1.351e-05 |▁▁▁▁  ▁█▁▁| 4.236e-06] μ=-1.145e-07 σ=2.284e-06 -Inf! }");
  g.grad().zero_();
  CHECK(line(g) == start + "grad={ all_zeros }");
  Options brief;
  brief.verbose_grad = false;
  CHECK(line(g, brief) == start + "grad*");
}

TEST_CASE("A retained gradient shows, and one of a single value says it") {
  const at::Tensor y = at::full({}, 3.0).requires_grad_() * 2;
  y.retain_grad();
  CHECK(line(y) == "tensor grad=None MulBackward1 6.000");
  (y * 5).backward();
  CHECK(line(y) == "tensor grad={ x=5.000 } MulBackward1 6.000");
}

TEST_CASE("The size has parentheses only after a count") {
  CHECK(line(at::zeros({255})) == "tensor[255] all_zeros");
  CHECK(line(at::zeros({256})) == "tensor[256] 1 KiB all_zeros");
  CHECK(line(at::zeros({2, 300})) == "tensor[2, 300] n=600 (2.34 KiB) all_zeros");
}

TEST_CASE("Depth shows slices, each with its slice of the gradient") {
  const at::Tensor t = at::arange(3.0).view({3, 1, 1}).repeat({1, 1, 300}).requires_grad_();
  (t * t).sum().backward();
  Options options = with_depth(5);
  options.deeper_width = 2;
  options.indent = 1;
  options.precision = 0;
  options.show_histogram = false;
  CHECK(line(t, options) ==
        "tensor[3, 1, 300] n=900 (3.52 KiB) x∈[0., 2] μ=1 σ=1 grad={ x∈[0., 4] μ=2 σ=2 }\n"
        " tensor[1, 300] all_zeros grad={ all_zeros }\n"
        "  tensor[300] all_zeros grad={ all_zeros }\n"
        " tensor[1, 300] x∈[1, 1] μ=1 σ=0. grad={ x∈[2, 2] μ=2 σ=0. }\n"
        "  tensor[300] x∈[1, 1] μ=1 σ=0. grad={ x∈[2, 2] μ=2 σ=0. }\n"
        " ...");
  CHECK(line(at::empty({1, 2}, at::kMeta), with_depth(1)) ==
        "tensor[1, 2] meta meta\n  tensor[2] meta meta");
}

TEST_CASE("Plain replaces the line, and verbose adds to it") {
  Options options;
  options.plain = true;
  options.print.linewidth = 120;
  const std::string values =
      "tensor([[ 1.9269e+04,  1.4873e-04,  9.0072e-01,         inf,        -inf,         nan],\n"
      "        [-4.3067e-02, -1.6047e+00, -7.5214e-01,  1.6487e+00, -3.9248e-01, -1.4036e+00]])";
  CHECK(line(spicy(), options) == values);
  CHECK(summarize(spicy().requires_grad_(), options).grad_state == Summary::Grad::None);
  std::swap(options.plain, options.verbose);
  CHECK(line(spicy(), options) == line(spicy()) + '\n' + values);
}

TEST_CASE("The JSON of a tensor") {
  CHECK(to_json(summarize(torch::tensor({1.0, 3.0, kNan}).requires_grad_())) ==
        R"({"version":1,"shape":[3],"names":null,"dtype":"float32","layout":"strided",)"
        R"("device":"cpu","batched":false,"numel":3,"nnz":null,"nbytes":12,"state":"readable",)"
        R"("reason":null,"stats":{"finite":2,"nan":1,"pos_inf":0,"neg_inf":0,"zeros":0,"min":1.0,)"
        R"("max":3.0,"mean":2.0,"std":1.4142135623730951,"histogram":null},)"
        R"("values":[1.0,3.0,"nan"],"repr":null,"requires_grad":true,"grad_state":"none",)"
        R"("grad":null,"grad_fn":null,"slices":[],"omitted_slices":0})");
  CHECK_THAT(to_json(summarize(at::arange(60).lt(15))),
             ContainsSubstring(R"("min":0,"max":1,"mean":0.25,)") &&
                 ContainsSubstring(R"("histogram":[45,0,0,0,0,0,0,0,0,15])"));
}

TEST_CASE("A number that is not zero never prints as zero") {
  const at::Tensor small = torch::tensor({2e-4, 3e-4, 4e-4});
  CHECK_THAT(line(small), StartsWith("tensor[3] x∈[2.000e-04, 4.000e-04] μ=3.000e-04 σ=1.000e-04"));
  CHECK(line(at::full({}, -4.9e-4)) == "tensor -4.900e-04");
  CHECK(line(at::full({}, 5.1e-4)) == "tensor 0.001");
  CHECK(line(at::full({}, 0.25), {0}) == "tensor 2e-01");
  CHECK(line(at::full({}, 2e-4), options_with(&Options::sci_mode, false)) == "tensor 0.000");
  Random random(5);
  for (int round = 0; round < 2000; ++round) {
    const double x = std::pow(10, static_cast<double>(pick(random, 12000)) / -1000);
    const std::string text =
        line(at::full({}, x, at::kDouble),
             {static_cast<int>(pick(random, 8)), -static_cast<int>(pick(random, 20))});
    CHECK(std::stod(text.substr(text.rfind(' '))) > 0);
  }
}

TEST_CASE("all_zeros means every element, and an option says how much is broken") {
  const at::Tensor x = at::full({1000}, kNan);
  x[0] = 0;
  CHECK(line(x) == "tensor[1000] 3.91 KiB x=0. NaN!");
  x.slice(0, 0, 125).zero_();
  x[999] = -kInf;
  CHECK(line(x) == "tensor[1000] 3.91 KiB x∈[0., 0.] μ=0. σ=0. -Inf! NaN!");
  const Options counting = options_with(&Options::show_counts, true);
  CHECK_THAT(line(x, counting), EndsWith("σ=0. zeros=12.5% -Inf!(1) NaN!(874)"));
  CHECK_THAT(line(at::arange(100000).eq(7), counting), EndsWith("zeros=>99.9%"));
  CHECK_THAT(line(at::empty({1048575}, at::kByte).zero_(), counting),
             EndsWith("u8 1.00 MiB all_zeros"));
  CHECK_THAT(line(at::zeros({1048063}, at::kByte)), ContainsSubstring(" 1023 KiB"));
}

}  // namespace
}  // namespace lovely::test
