// The verdict on a port over several passes, on its result, and on the parts of a tensor.
#include "support/traced.hpp"

namespace lovely::test {
namespace {

struct Product {
  Product() {
    torch::manual_seed(0);
    x = torch::randn({512, 64});
    w = torch::randn({64, 64});
    y = x.mm(w);
  }
  at::Tensor x, w, y;
};

TEST_CASE_METHOD(Product, "passes are matched in order, and an output serves one of them") {
  const Named twice{{"output", y}, {"output#2", y}};
  const auto good = [&] { (void)x.mm(w); };
  const auto bad = [&] { (void)x.mm(w.t()); };
  CHECK(traced(twice, [&] { good(), good(); }));
  CHECK(first_of(traced(twice, [&] { good(), bad(); })) == "output#2");
  CHECK(first_of(traced(twice, [&] { bad(), good(); })) == "output");
  const Divergence too_few = traced(twice, good);
  CHECK((too_few.first == "output#2" &&
         hints_of(too_few) == "the port ran only 1 of the 2 recorded passes"));

  const Named once{{"output", y}};
  CHECK(traced(once, [&] { good(), good(); }));
  CHECK_THAT(to_string(traced(once, [&] { good(), bad(); })),
             StartsWith("departs at output, in pass 2 of 2: "));
  CHECK(first_of(traced(once, [&] { bad(), good(); })) == "output");
}

TEST_CASE_METHOD(Product,
                 "a pass too many is judged if its inputs were recorded, and else is no pass") {
  const at::Tensor other = torch::randn_like(x);
  const at::Tensor unknown = torch::randn_like(x);
  const Named reference{{"input", x},          {"fc", y},
                        {"output", y.tanh()},  {"input#2", other},
                        {"fc#2", other.mm(w)}, {"output#2", other.mm(w).tanh()}};
  const auto run = [&](const std::vector<at::Tensor>& inputs, size_t broken = 9) {
    return traced(reference, [&] {
      for (size_t i = 0; i < inputs.size(); ++i)
        (void)(i == broken ? inputs[i].mm(w).sigmoid() : inputs[i].mm(w).tanh());
    });
  };
  CHECK((run({x, other}) && run({x, other, other}) && run({x, other, x, other})));
  CHECK((run({other, other}).is_input && run({other, x, other}).first == "fc"));
  const Divergence wrong = run({x, other, other}, 2);
  CHECK((wrong.first == "output#2" && wrong.pass == 3));
  CHECK(first_of(run({x, other, unknown})) ==
        "the recording has 2 passes, and the inputs of the port's pass 3 are not in it, so it is "
        "unchecked");
  // The second pass does not mend the first.
  CHECK(run({x, x, other}, 0).first == "output");
}

TEST_CASE_METHOD(Product, "what the port does to its output afterwards is no pass") {
  const Named reference{{"output", y}};
  const std::vector<std::function<at::Tensor(at::Tensor)>> changes{
      [](const at::Tensor& t) { return t / 0.7; },
      [](const at::Tensor& t) { return t.log_softmax(1); },
      [](const at::Tensor& t) { return t.flip(0); },
      [](const at::Tensor& t) { return t.clone().mul_(2); },
      [](const at::Tensor& t) { return t.select(1, 3).fill_(0), t; }};
  for (const auto& change : changes) {
    const Divergence blind = traced(reference, [&] { change(x.mm(w)); });
    CHECK(blind.first == "output");
    CHECK_THAT(hints_of(blind), ContainsSubstring("give report() what the port returns"));
    const Divergence told = traced_result(reference, [&] { return change(x.mm(w)); });
    CHECK((told.first == "output" && told.site.line > 0));
  }
  CHECK(traced_result(reference, [&] {
    const at::Tensor logits = x.mm(w);
    (void)logits.softmax(1);
    return std::tuple(logits);
  }));
  CHECK(traced(reference, [&] { (void)(x.mm(w) * 1).to(at::kDouble).sub(y).abs().max(); }));
  CHECK_THAT(first_of(traced_result(reference, [&] { return x.mm(w).argmax(1); })),
             ContainsSubstring("nothing of that size"));
  CHECK(first_of(traced_result(reference, [&] { return (void)x.mm(w), 1.5; })) ==
        "the result has no tensor with values");
  // The port's own kernel writes the result, which no operator then takes.
  CHECK(traced_result(Named{{"fc", y}, {"output", y * 2}}, [&] {
    const at::Tensor product = x.mm(w);
    at::Tensor out = at::empty_like(product);
    std::transform(product.data_ptr<float>(), product.data_ptr<float>() + y.numel(),
                   out.data_ptr<float>(), [](float v) { return v * 2; });
    return out;
  }));
}

TEST_CASE_METHOD(Product, "each tensor of a result is held to its own place") {
  using List = std::vector<at::Tensor>;
  const Named pair{{"output.0", y}, {"output.1", y.tanh()}};
  const auto returning =
      [&](const std::function<List(const at::Tensor&, const at::Tensor&)>& choose) {
        return traced_result(pair, [&] {
          const at::Tensor product = x.mm(w);
          return choose(product, product.tanh());
        });
      };
  CHECK((returning([](auto a, auto b) {
           return List{a, b};
         }) &&
         returning([](auto, auto b) { return List{b}; })));
  CHECK(!returning([](auto a, auto b) { return List{b, a}; }));
  CHECK(!returning([](auto a, auto) { return List{a, a}; }));
  CHECK(!returning([](auto a, auto) { return List{a, at::Tensor()}; }));
  CHECK(!returning([](auto a, auto) { return List{a.slice(0, 1)}; }));
  CHECK(!returning([](auto a, auto) { return List{a.view({64, 512})}; }));
  CHECK_THAT(to_string(returning([](auto a, auto) { return List{a[511]}; })),
             ContainsSubstring("Checked in part"));

  const at::Tensor other = x * 2;
  const Named passes{{"output", y}, {"output#2", other.mm(w)}};
  CHECK(traced_result(passes, [&] { return List{x.mm(w), other.mm(w)}; }));
  CHECK(traced_result(passes, [&] { return (void)x.mm(w), List(2, other.mm(w)); }).first ==
        "output");
  for (const double factor : {2, 3})
    CHECK(!!traced(Named{{"output", y}, {"cache:k", x * 2}},
                   [&] { (void)(x * factor), (void)x.mm(w); }) == (factor == 2));
}

TEST_CASE_METHOD(Product, "one wrong row, column or channel departs and is named") {
  const auto worst = [](const at::Tensor& expected,
                        const std::function<void(const at::Tensor&)>& spoil) {
    const at::Tensor narrow = expected.to(at::kBFloat16);
    spoil(narrow);
    const Divergence report = traced(Named{{"y", expected}}, [&] { (void)(narrow * 1); });
    return report ? "none" : report.rows[0].worst.value().name;
  };
  CHECK(worst(y, [](const at::Tensor&) {}) == "none");
  CHECK(worst(y, [](const at::Tensor& t) { t[511].zero_(); }) == "row 511");
  CHECK(worst(y.t().contiguous(), [](const at::Tensor& t) { t.select(1, 7).mul_(1.5); }) ==
        "column 7");
  CHECK(worst(y.view({2, 256, 64}), [](const at::Tensor& t) { t[1][9].neg_(); }) == "row [1, 9]");
  CHECK(worst(y.view({1, 8, 256, 4, 4}), [](const at::Tensor& t) { t.select(2, 30).mul_(1.4); }) ==
        "index 30 of axis 2");
  const at::Tensor zeroed = y.to(at::kBFloat16);
  zeroed[511].zero_();
  CHECK_THAT(to_string(divergence(Named{{"y", zeroed}}, Named{{"y", y}})),
             StartsWith("departs at y: relative error 1.0e+00 in row 511, where"));
}

TEST_CASE_METHOD(Product, "one huge value does not hide the rest, nor a stream what a block adds") {
  for (const int64_t rows : {512, 1}) {
    const at::Tensor h = x.slice(0, 0, rows).clone();
    h[0][0] = 26000;
    const at::Tensor branch = y.slice(0, 0, rows) / 8;
    const at::Tensor narrow = h.to(at::kBFloat16);
    CHECK(first_of(traced(Named{{"y", h + branch}}, [&] { (void)(narrow * 1); })) == "y");
    CHECK(traced(Named{{"y", h + branch}}, [&] { (void)(narrow + branch.to(at::kBFloat16)); }));
  }
  const at::Tensor narrow = x.to(at::kBFloat16);
  const at::Tensor step = (y / 8).to(at::kBFloat16);
  const auto run = [&](double size, double actual) {
    return traced(Named{{"a", x * 2}, {"b", x * 2 + y / 8 * size}},
                  [&] { (void)(narrow * 2).add(step, actual); });
  };
  CHECK(run(0.06, 0.06));
  CHECK(row_named(run(0.06, 0), "b").worst.value().name == "what it adds to a");
  CHECK(first_of(run(0.06, -0.06)) == "b");
  const Divergence lost = run(0.0005, 0.0005);
  CHECK((!lost && lost.cannot_tell && !lost.first));
  CHECK_THAT(to_string(lost),
             StartsWith("cannot tell: at b, what it adds to a is lost in the noise: record with"));
}

TEST_CASE("accepted errors raise the limit only so far") {
  torch::manual_seed(0);
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    Named reference;
    std::vector<at::Tensor> ours;
    double error = dtype == at::kFloat ? 1e-6 : 0.02;
    for (int layer = 0; error < 1; ++layer, error *= 1.5) {
      const at::Tensor& t =
          reference.insert(fmt::format("layer{:02}", layer), torch::randn({16, 256}));
      ours.push_back((t + torch::randn_like(t) * error).to(dtype));
    }
    const Divergence report = traced(reference, [&] {
      for (const at::Tensor& t : ours) (void)(t * 1);
    });
    CHECK(!report);
    CHECK(report.could_hide < (dtype == at::kFloat ? 1e-3 : 0.2));
  }
}

TEST_CASE("tensors that resemble each other are matched in their order") {
  torch::manual_seed(0);
  const at::Tensor usual = torch::randn({40, 576});
  const at::Tensor all = usual.repeat({32, 1}) + torch::randn({1280, 576}) * 0.01;
  const at::Tensor noisy = (all + torch::randn_like(all) * 0.02).to(at::kBFloat16);
  CHECK(traced(all.unbind(), [&] {
    for (int64_t i = 0; i < 1280; ++i) (void)(noisy[i] * 1);
  }));
}

TEST_CASE("an identical run always passes") {
  Random random(25);
  for (uint64_t seed = 0; seed < 60; ++seed) {
    torch::manual_seed(seed);
    const std::vector<std::vector<int64_t>> shapes{{8, 64}, {64, 8}, {512}, {}, {3}, {2, 4, 8, 8}};
    const size_t kinds = seed == 0 ? 1 : 8;
    Named reference;
    std::vector<at::Tensor> ours;
    at::Tensor t;
    for (int i = 0; i < (seed == 0 ? 100 : 40); ++i) {
      const std::vector<int64_t>& shape = shapes[pick(random, seed % 2 == 0 ? 1 : shapes.size())];
      switch (pick(random, i == 0 ? 1 : kinds)) {
        case 0:
          t = (torch::rand(shape) > 0.97).to(at::kFloat);
          break;
        case 1:
          t = torch::randn(shape);
          break;
        case 2:
          t = t + torch::randn(t.sizes()) * 1e-7;
          break;
        case 3:
          t = torch::zeros(shape);
          break;
        case 4:
          t = torch::randn(shape).log();
          break;
        case 5:
          t = torch::randint(3, shape, at::kLong);
          break;
        case 6:
          t = (torch::randn(shape) * 20).exp();
          break;
        default:
          t = t.clone();
      }
      if (seed % 3 == 1 && t.is_floating_point()) t = t.to(at::kBFloat16);
      reference.insert(seed % 4 == 3 && i % 10 == 9 ? fmt::format("output#{}", i / 10 + 1)
                                                    : fmt::format("t{}", i),
                       t);
      ours.push_back(t.clone());
    }
    CAPTURE(seed);
    REQUIRE(traced(reference, [&] {
      for (const at::Tensor& each : ours) (void)(each * 1);
    }));
  }
}

TEST_CASE_METHOD(Product, "a float is no counterpart of an integer input") {
  CHECK(traced(Named{{"input.pos", torch::tensor({37})}, {"output", y}}, [&] {
    (void)torch::tensor({36.F}).add(0.82);
    (void)x.mm(w);
  }));
}

TEST_CASE_METHOD(Product,
                 "the last token alone, and a prompt in chunks, match the rows that they cover") {
  const Named reference{{"h", x.relu()}, {"output", x.relu().mm(w)}};
  const Divergence last = traced_result(reference, [&] { return x.relu().slice(0, -1).mm(w); });
  CHECK(last);
  CHECK_THAT(
      to_string(last),
      ContainsSubstring("Checked in part: output (row 511 of 512; the others are unchecked)"));
  CHECK(first_of(traced(reference, [&] { (void)x.relu().slice(0, 0, 1).mm(w); })) == "output");
  CHECK(first_of(traced(reference, [&] { (void)x.relu().slice(0, -2, -1).mm(w); })) == "output");
  CHECK(!traced(reference, [&] {
    for (const int64_t first : {0, 400}) (void)x.slice(0, first, first + 200).relu().mm(w);
  }));
  for (const int64_t broken : {-1, 0, 1, 2}) {
    CAPTURE(broken);
    const Divergence report = traced(reference, [&] {
      for (int64_t i = 0; i < 3; ++i)
        (void)x.slice(0, i * 200, i * 200 + 200).relu().mm(i == broken ? w.t() : w);
    });
    CHECK(first_of(report) == (broken < 0 ? "none" : "output"));
    CHECK((broken >= 0 || report.rows[1].note.empty()));
  }
}

TEST_CASE("hints name reversed channels, and a normalisation") {
  torch::manual_seed(0);
  const at::Tensor image = torch::rand({1, 3, 32, 32});
  const at::Tensor kernel = torch::randn({4, 3, 3, 3});
  const at::Tensor mean = torch::tensor({0.5, 0.25, 0.75}).view({3, 1, 1});
  const auto hints = [&](const at::Tensor& given) {
    const std::string alone =
        hints_of(traced(Named{{"image", image}}, [&] { (void)given.clone(); }));
    std::string text =
        hints_of(traced(Named{{"input", image}, {"output", torch::conv2d(image, kernel)}},
                        [&] { torch::conv2d(given, kernel); }));
    CHECK_THAT(alone, ContainsSubstring(text.substr(0, text.find('\n'))));
    return text;
  };
  CHECK_THAT(hints(image.flip(1)), StartsWith("actual has its channels reversed: BGR for RGB?\n"));
  CHECK_THAT(hints((image - mean) / mean),
             ContainsSubstring("times [2, 4, 1.33] plus [-1, -1, -1]"));
}

TEST_CASE_METHOD(Product, "TF32 is off while a tracer lives") {
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(true);
  REQUIRE(context.allowTF32CuDNN());
  auto first = std::make_unique<DivergenceTracer>(Named{{"y", y}});
  {
    const DivergenceTracer second(Named{{"y", y}});
    first.reset();
    CHECK((!context.allowTF32CuDNN() && !context.allowTF32CuBLAS()));
  }
  CHECK((context.allowTF32CuDNN() && context.allowTF32CuBLAS()));
  context.setAllowTF32CuBLAS(false);
}

TEST_CASE("with the model, a layer is matched by its module, and has its site") {
  namespace nn = torch::nn;
  torch::manual_seed(0);
  nn::Sequential model({{"a", nn::Linear(8, 8)}, {"b", nn::Linear(8, 8)}, {"c", nn::Linear(8, 8)}});
  const auto layer = [&](size_t i, const at::Tensor& t) {
    return model->at<nn::LinearImpl>(i).forward(t);
  };
  const at::Tensor x = torch::randn({2, 5, 8});
  const at::Tensor a = layer(0, x);
  const at::Tensor b = layer(1, a.tanh());
  const Named reference{
      {"input", x}, {"net.a", a}, {"net.b", b}, {"net.c", layer(2, b)}, {"output", layer(2, b)}};
  const auto check = [&](const std::function<at::Tensor()>& run) {
    const DivergenceTracer tracer(reference, model);
    return tracer.report(run());
  };
  CHECK(check([&] { return layer(2, layer(1, layer(0, x).tanh())); }));
  const Divergence skipped = check([&] { return layer(2, layer(0, x).tanh()); });
  CHECK(
      (skipped.first == "net.b" && skipped.hints.at(0).find("leave it out") != std::string::npos));
  const auto [wrong, line] =
      std::pair(check([&] { return layer(2, layer(1, layer(0, x).mul(40).sin())); }), __LINE__);
  CHECK((wrong.first == "net.b" && wrong.site.module == "b" && !wrong.rows[2].is_estimate));
  CHECK_THAT(c10::Join(" ", wrong.operators),
             StartsWith("aten::mul aten::sin ") && !ContainsSubstring("aten::t "));
  CHECK(std::abs(wrong.operator_sites.at(1).line - line) <= 1);
  CHECK_THAT(to_string(wrong),
             ContainsSubstring("\n  operators  mul, sin at port_passes_test.cpp:"));
}

}  // namespace
}  // namespace lovely::test
