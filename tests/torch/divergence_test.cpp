// The first departing layer: planted bugs, correct ports, and the ways in which ports differ.
#include "lovely/divergence.hpp"
#include "support/traced.hpp"

#include <torch/script.h>

#include <thread>

#include "lovely/trace.hpp"
#include "support/ports.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

struct PlantedBug {
  const char* bug;
  const char* layer;
  /// In bfloat16, if that differs; "none" is under the noise.
  const char* narrow_layer = nullptr;
};

template <class Make, class Run>
void check_bugs(Make make, Run run, const std::vector<PlantedBug>& bugs) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    for (const c10::ScalarType dtype : {c10::kFloat, c10::kBFloat16}) {
      const PortedModel model = make(seed).to(dtype);
      for (const PlantedBug& planted : bugs) {
        CAPTURE(seed, dtype, planted.bug);
        const bool is_narrow = dtype != c10::kFloat && planted.narrow_layer != nullptr;
        CHECK(first_of(traced(model.recording(), [&] { run(model, planted.bug); })) ==
              (is_narrow ? planted.narrow_layer : planted.layer));
      }
    }
  }
}

TEST_CASE("each bug in a transformer is named at its layer") {
  check_bugs(make_transformer, run_transformer,
             {{"norm left out", "h.1.ln_1"},
              {"wrong norm", "h.1.ln_1"},
              {"tiny epsilon", "none"},
              {"weights of another block", "h.1.q"},
              {"q and k swapped", "h.1.proj"},
              {"scores not scaled", "h.1.proj"},
              {"no mask", "h.1.proj"},
              {"softmax on the wrong axis", "h.1.proj"},
              {"heads not transposed back", "h.1.proj"},
              {"weight not transposed", "h.1.proj"},
              {"relu for gelu", "h.1.act"},
              {"erf for tanh", "h.1.act", "none"},
              {"bias left out", "h.1.out"},
              {"dropout left on", "h.1"},
              {"no residual", "h.1"}});
}

TEST_CASE("each bug in a convolutional net is named at its layer") {
  check_bugs(make_convnet, run_convnet,
             {{"kernel flipped", "b.1.first.conv"},
              {"channels of the weight swapped", "b.1.first.conv"},
              {"wrong padding", "b.1.first.conv"},
              {"bias left out", "b.1.first.conv"},
              {"norm left out", "b.1.first.bn"},
              {"statistics not loaded", "b.1.first.bn"},
              {"training mode", "b.1.first.bn"},
              {"large epsilon", "b.1.first.bn", "none"},
              {"relu left out", "b.1.relu"},
              {"leaky relu", "b.1.relu"},
              {"no residual", "b.1"},
              {"average for max", "pool"},
              {"flattened channels last", "fc"}});
}

TEST_CASE("correct ports raise no alarm over 100 seeds") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const PortedModel transformer = make_transformer(seed);
    const PortedModel convnet = make_convnet(seed);
    for (const c10::ScalarType dtype : {c10::kFloat, c10::kHalf, c10::kBFloat16}) {
      CAPTURE(seed, dtype);
      const PortedModel model = transformer.to(dtype);
      const Divergence report = traced(model.recording(), [&] { run_transformer(model); });
      REQUIRE(report);
      for (const Divergence::Row& row : report.rows)
        REQUIRE(row.status == Divergence::Status::Matches);
      const PortedModel net = convnet.to(dtype);
      for (const char* way : {"", "folded", "nhwc"}) {
        CAPTURE(way);
        REQUIRE(traced(net.reference, [&] { run_convnet(net, way); }));
      }
    }
  }
}

TEST_CASE("a reference without counts of its masks passes no attention in 16 bits") {
  const PortedModel model = make_transformer(0).to(c10::kBFloat16);
  const Divergence report = traced(model.reference, [&] { run_transformer(model); });
  CHECK(report.cannot_tell);
  CHECK_THAT(report.problem, ContainsSubstring("no counts of its masks: record it again"));
  CHECK(traced(model.reference, [&] { run_transformer(model, "bias left out"); }).first ==
        "h.1.out");
  CHECK(traced(model.reference, [&] { run_transformer(model); }, {0.05}));
}

TEST_CASE("a report leads with the verdict, and its errors are those of the tensors") {
  const PortedModel model = make_transformer(0);
  const Divergence report =
      traced(model.reference, [&] { run_transformer(model, "relu for gelu"); });
  const at::Tensor expected = model.reference["h.1.act"];
  const at::Tensor actual = model.reference["h.1.fc"].relu();
  const Divergence::Row& row = row_named(report, "h.1.act");
  CHECK(std::abs(*row.error / ((actual - expected).norm() / expected.norm()).item<double>() - 1) <
        1e-4);
  CHECK_FALSE(row.is_estimate);
  CHECK(report.last_good == "h.1.fc");
  CHECK(report.operators.back() == "aten::relu_");
  CHECK(report.actual->stats->zeros == actual.eq(0).sum().item<int64_t>());
  CHECK(report.expected->shape == expected.sizes().vec());
  CHECK((report.could_hide > 1e-6 && report.could_hide < 1e-4));
  const std::string text = to_string(report);
  CHECK_THAT(text, StartsWith("departs at h.1.act: relative error ") &&
                       ContainsSubstring("\n  last good  h.1.fc\n") &&
                       ContainsSubstring("Noise could hide") &&
                       ContainsSubstring("\n... 17 match, up to ") &&
                       ContainsSubstring("▇ ← first\n"));
  CHECK(fmt::format("{}", report) == text);
  CHECK_THAT(
      to_json(report),
      StartsWith(
          R"({"version":1,"matches":false,"first":"h.1.act","last_good":"h.1.fc","is_input":false,)"));

  const OptionsGuard ascii(options_with(&Options::ascii, true));
  const std::string plain =
      to_string(traced(Named{{"a\x1b\n", expected}}, [&] { (void)(actual + 0); }));
  CHECK(std::all_of(plain.begin(), plain.end(),
                    [](char c) { return c == '\n' || (c >= ' ' && c < 127); }));
}

TEST_CASE("a run that saw nothing, or not all, is not a pass") {
  const PortedModel model = make_convnet(0);
  CHECK_THAT(to_string(traced(model.reference, [] {})),
             StartsWith("no verdict: no operator has run"));
  CHECK_FALSE(traced(model.reference, [] { (void)torch::ones(3); }));
  CHECK_FALSE(traced(Named(), [&] { run_convnet(model); }));
  CHECK_FALSE(traced(Named{{"input", model.input}}, [&] { run_convnet(model); }));
  CHECK(first_of(traced(model.reference, [&] {
          torch::conv2d(model.input, model.weights.at("stem.conv.weight"),
                        model.weights.at("stem.conv.bias"), 1, 1);
        })) == "stem.bn");
  // Looking at the reference's own tensors proves nothing.
  CHECK_FALSE(traced(model.reference, [&] {
    for (const auto& item : model.reference) (void)item.value().to(c10::kDouble).flatten().sum();
  }));
}

TEST_CASE("a tensor that a fused operator never makes is not seen") {
  const PortedModel model = make_convnet(1);
  const Divergence report = traced(model.reference, [&] { run_convnet(model, "folded"); });
  CHECK(report);
  CHECK(row_named(report, "b.0.first.conv").status == Divergence::Status::NotSeen);
  CHECK_THAT(to_string(report), ContainsSubstring("5 not seen") &&
                                    ContainsSubstring("\nNot seen, and so unchecked: stem.conv, "));

  PortedModel broken = model;
  broken.weights["b.1.first.bn.bias"] = torch::zeros(8);
  CHECK(first_of(traced(model.reference, [&] { run_convnet(broken, "folded"); })) ==
        "b.1.first.bn");

  const at::Tensor x = torch::randn({5, 9});
  CHECK(traced(Named{{"attn.0", x.tanh()}, {"attn.1", torch::rand({5, 5})}, {"output", x.tanh()}},
               [&] { (void)x.tanh(); }));
}

TEST_CASE("a match on another branch, or in a noisy sum, excuses nothing") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({16, 16});
  const Named heads{{"body", x.tanh()}, {"a", x.tanh().sum(0)}, {"b", x.tanh().exp()}};
  CHECK(first_of(traced(heads, [&] {
          const at::Tensor body = x.tanh();
          (void)body.sum(1);
          (void)body.exp();
        })) == "a");
  const at::Tensor narrow = x.to(c10::kBFloat16);
  const Named stream{{"in", x * 100}, {"branch", x.sin()}, {"out", x * 100 + x.sin()}};
  CHECK(first_of(traced(stream, [&] {
          const at::Tensor in = narrow * 100;
          (void)(in + (narrow + 0.2).sin());
        })) == "branch");
  // A norm of the sum is within its limit, but far above the noise before it.
  const auto normed = [](const at::Tensor& t) { return torch::layer_norm(t, {16}); };
  const Named block{{"in", x * 20}, {"branch", x.sin()}, {"norm", normed(x * 20 + x.sin())}};
  CHECK(first_of(traced(block, [&] {
          const at::Tensor in = narrow * 20;
          normed(in + narrow.cos());
        })) == "branch");
}

TEST_CASE("nothing excuses a result of the model, in whichever order the port computes them") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({16, 16});
  const at::Tensor body = x.tanh();
  const Named heads{{"body", body},
                    {"policy", body.sum(0)},
                    {"value", body.exp()},
                    {"output.0", body.sum(0)},
                    {"output.1", body.exp()}};
  const auto with_policy = [&](const std::function<at::Tensor(const at::Tensor&)>& policy) {
    return traced(heads, [&] {
      const at::Tensor h = x.tanh();
      (void)h.exp();
      policy(h);
    });
  };
  const Divergence good = with_policy([](const at::Tensor& h) { return h.sum(0); });
  CHECK((good && good.hints.empty()));
  CHECK(with_policy([](const at::Tensor& h) { return h.sum(1); }).first == "policy");
  CHECK(with_policy([](const at::Tensor& h) { return h; }).first == "policy");
  CHECK(hints_of(with_policy([](const at::Tensor& h) { return h.sum(0).softmax(0); })) ==
        "it matched, but then the run went on from it with aten::softmax: give report() what the "
        "port returns");
}

TEST_CASE("a value that waits on TorchScript's stack is no argument of the next operator") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({16, 16});
  torch::jit::Module script("m");
  script.define("def forward(self, x, y):\n  return x.sum(1), y.mm(x).sqrt()\n");
  const at::Tensor y = torch::eye(16);
  CHECK(first_of(traced(Named{{"a", x.abs().sum(0)}, {"b", x.abs().sqrt()}}, [&] {
          script.forward({x.abs(), y});
        })) == "a");
  const NanTracer tracer;
  script.forward({x, y});
  const NanFinding finding = tracer.first().value();
  REQUIRE((finding.call.inputs.size() == 1 && finding.call.outputs.size() == 1));
  CHECK(finding.call.inputs[0].summary.shape == x.sizes().vec());
  CHECK(finding.output == "result");
}

TEST_CASE("a wrong branch is blamed, and not the sum that resembles the block's input") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({16, 32});
  const at::Tensor up = torch::randn({32, 64}) / 8;
  const at::Tensor down = torch::randn({64, 32}) / 16;
  const at::Tensor other = torch::randn({64, 32}) / 16;
  const Named block{
      {"in", x}, {"up", (x * 3).mm(up).tanh()}, {"down", (x * 3).mm(up).tanh().mm(down)}};
  Named reference = block;
  reference.insert("output", x * 3 + block["down"]);
  CHECK(first_of(traced(reference, [&] {
          const at::Tensor h = x.neg().neg() * 3;
          (void)(h + h.mm(up).tanh().mm(other));
        })) == "down");
}

TEST_CASE("near ties in an arg max and flat channels in a norm are noise in bfloat16") {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    torch::manual_seed(seed);
    const at::Tensor x = torch::randn({4096, 5});
    const at::Tensor narrow = x.to(c10::kBFloat16);
    const Named classes{{"scores", x.tanh()}, {"output", x.tanh().argmax(1)}};
    CHECK(traced(classes, [&] { (void)narrow.tanh().argmax(1); }));
    CHECK_FALSE(traced(classes, [&] { (void)narrow.tanh().argmin(1); }));

    const at::Tensor image = torch::randn({2, 8, 1, 1}) + torch::randn({2, 8, 16, 16}) * 0.03;
    const auto norm = [](const at::Tensor& t) {
      return torch::instance_norm(t, {}, {}, {}, {}, true, 0, 1e-5, false);
    };
    const at::Tensor low = image.to(c10::kBFloat16);
    CHECK(traced(Named{{"conv", image * 2}, {"norm", norm(image * 2)}}, [&] { norm(low * 2); }));
  }
}

TEST_CASE("one wrong value among a million is found") {
  const at::Tensor x = torch::randn({1000, 1000});
  at::Tensor expected = x * 2;
  expected[123][456] += 1;
  CHECK(first_of(traced(Named{{"y", expected}}, [&] { (void)(x * 2); })) == "y");
  CHECK(traced(Named{{"y", expected}}, [&] {
    const at::Tensor y = x * 2;
    y[123][456].add_(1);
    (void)y.sum();
  }));
}

TEST_CASE("masks agree whatever they are filled with, and hide no error") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({12, 12});
  const at::Tensor mask = torch::ones({12, 12}, c10::kBool).triu(1);
  for (const double theirs : {-kInf, -1e9, -3e38}) {
    const Named reference{{"scores", (x * 3).masked_fill(mask, theirs)}};
    for (const double ours : {-kInf, -1e4, -1e9}) {
      CAPTURE(theirs, ours);
      CHECK(traced(reference, [&] { (void)(x * 3).masked_fill(mask, ours); }));
      CHECK_FALSE(traced(reference, [&] { (void)(x * 3.01).masked_fill(mask, ours); }));
      CHECK_FALSE(traced(reference, [&] { (void)(x * 3).masked_fill(mask.triu(2), ours); }));
    }
  }
}

TEST_CASE("wrong inputs are reported as that") {
  for (const c10::ScalarType dtype : {c10::kFloat, c10::kBFloat16}) {
    PortedModel net = make_convnet(0).to(dtype);
    for (const at::Tensor& input :
         {net.input * 255, net.input.flip(1), torch::randn_like(net.input),
          net.input.transpose(2, 3).contiguous()}) {
      net.input = input;
      const Divergence report = traced(net.reference, [&] { run_convnet(net); });
      CHECK(report.is_input);
      CHECK_THAT(to_string(report), StartsWith("the inputs differ at input.0"));
    }
    PortedModel transformer = make_transformer(0).to(dtype);
    transformer.input = transformer.input.clone();
    transformer.input[1][11] = (transformer.input[1][11] + 1) % 50;
    CHECK(first_of(traced(transformer.reference, [&] { run_transformer(transformer); })) ==
          "input.0");
  }
  const at::Tensor x = torch::randn({7, 3});
  CHECK(
      traced(Named{{"input.0", x}, {"input.unused", torch::ones({7}, c10::kLong)}, {"y", x.exp()}},
             [&] { (void)x.exp(); }));
}

TEST_CASE("hints name a factor, an offset, permuted axes, a NaN and dropout") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({10, 20, 20});
  const Named reference{{"a", x.tanh()}, {"b", x.sin()}};
  const auto hints = [&](const std::function<at::Tensor()>& make) {
    const Divergence report = traced(reference, [&] {
      (void)x.tanh();
      make();
    });
    CHECK(report.first == "b");
    return hints_of(report);
  };
  const auto given = [&](const at::Tensor& wrong) { return hints([&] { return wrong.clone(); }); };
  CHECK(given(x.sin() * 8) == "actual is about expected times 8: a constant factor");
  CHECK(given(x.sin() * 1.001) == "actual is about expected times 1.001: a constant factor");
  CHECK(given(x.sin() - 3) == "actual is about expected minus 3: a constant offset");
  CHECK(given(x.sin().transpose(1, 2).contiguous()) == "actual has its axes permuted as [0, 2, 1]");
  CHECK_THAT(given(x.sin().roll(1, 2)), ContainsSubstring("same values in another order"));
  CHECK_THAT(given(x.sin().masked_fill(x > 2, kNan)), ContainsSubstring("has NaN"));
  CHECK(given(x.sin() + torch::randn_like(x) * 0.1).empty());
  CHECK_THAT(hints([&] { return torch::dropout(x, 0.1, true).sin(); }),
             ContainsSubstring("training mode"));
  CHECK(traced(reference, [&] { (void)x.permute({1, 2, 0}).sin(); }));
}

TEST_CASE("the threshold can be set") {
  const at::Tensor x = torch::randn({100});
  const at::Tensor off = x * 1.001;
  const Named reference{{"y", x * 2}};
  const auto run = [&] { (void)(off * 2); };
  CHECK_FALSE(traced(reference, run));
  CHECK(traced(reference, run, {2e-3}));
  CHECK_FALSE(traced(reference, run, {5e-4}));
  CHECK(traced(reference, run, {std::nullopt, 1e4}));
  CHECK(error_of([&] { traced(reference, run, {-1}); }) ==
        "lovely::DivergenceTracer: threshold must be finite and at least 0, but got -1");
  CHECK(error_of([&] {
          (void)divergence(reference, reference, {std::nullopt, 0.5});
        }) == "lovely::divergence: jump must be finite and at least 1, but got 0.5");
}

TEST_CASE("a deep model, and one whose reference is sorted by name") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({64});
  const at::Tensor steps = torch::randn({600, 64});
  const auto run = [&](int64_t wrong, const std::function<void(int64_t, const at::Tensor&)>& keep) {
    at::Tensor h = x;
    for (int64_t i = 0; i < 600; ++i)
      keep(i, h = torch::lerp(h, steps[i], i == wrong ? 0.31 : 0.3));
  };
  Named all;
  Named ends;
  std::map<std::string, at::Tensor> sorted;
  run(-1, [&](int64_t i, const at::Tensor& t) {
    sorted[std::to_string(i)] = all.insert(std::to_string(i), t);
    ends.insert(std::to_string(i), i < 5 || i > 590 ? t : torch::randn({64}));
  });
  const auto forget = [](int64_t /*i*/, const at::Tensor& /*t*/) {};
  CHECK(traced(all, [&] { run(-1, forget); }));
  CHECK(traced(sorted, [&] { run(-1, forget); }));
  CHECK(traced(ends, [&] { run(-1, forget); }));
  CHECK(first_of(traced(all, [&] { run(432, forget); })) == "432");
  CHECK(first_of(traced(sorted, [&] { run(432, forget); })) == "432");
}

TEST_CASE("the divergence tracer holds no output, changes nothing, and works beside a NanTracer") {
  const PortedModel model = make_transformer(0);
  const at::Tensor untraced = run_transformer(model);
  const NanTracer nans;
  const DivergenceTracer tracer(model.reference);
  at::Tensor result;
  std::thread([&] { result = run_transformer(model); }).join();
  CHECK(result.use_count() == 1);
  CHECK(result.storage().use_count() == 1);
  CHECK(result.equal(untraced));
  CHECK(tracer.report());
  CHECK_FALSE(nans.first());
  (void)(result - 100).sqrt();
  CHECK(nans.first()->call.op == "aten::sqrt");
  CHECK(tracer.report(result));
}

TEST_CASE("the divergence tracer follows a device, TorchScript, gradients and a raw kernel") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({300, 500});
  const Named reference{{"input", x}, {"a", x.tanh()}, {"b", x.tanh() * 3}};
  const at::Tensor there = on_fake_device(x);
  const int64_t allocated = fake_device().allocated;
  CHECK(traced(reference, [&] {
    (void)(there.tanh() * 3);
    CHECK(fake_device().allocated == allocated);
  }));
  CHECK(first_of(traced(reference, [&] { (void)(there.tanh() * 3.1); })) == "b");

  torch::jit::Module script("m");
  script.define("def forward(self, x, k: float):\n  return x.tanh() * k\n");
  CHECK(traced(reference, [&] { script.forward({x, 3.0}); }));
  CHECK(first_of(traced(reference, [&] { script.forward({x, 2.0}); })) == "b");

  const at::Tensor leaf = x.clone().requires_grad_();
  CHECK(traced(Named{{"gradient", x.cos()}}, [&] { leaf.sin().sum().backward(); }));

  CHECK(traced(reference, [&] {
    const at::Tensor out = torch::empty_like(x);
    std::transform(x.data_ptr<float>(), x.data_ptr<float>() + x.numel(), out.data_ptr<float>(),
                   [](float v) { return std::tanh(v); });
    (void)(out * 3 + x);
  }));
}

TEST_CASE("no kind of tensor upsets the divergence tracer") {
  const at::Tensor x = torch::randn({4, 6});
  const Named reference{{"undefined", at::Tensor()},
                        {"empty", torch::zeros({0})},
                        {"meta", x.to(c10::kMeta)},
                        {"complex", torch::complex(x, x * 2)},
                        {"sparse", x.relu().to_sparse()},
                        {"bool", x > 0},
                        {"scalar", x.sum()}};
  const Divergence report = traced(reference, [&] {
    (void)torch::complex(x, x * 2);
    (void)(x.relu().to_sparse() * 2);
    (void)(x.to(c10::kMeta) + 1);
    (void)(x > 0);
    (void)x.sum();
  });
  CHECK(report);
  CHECK_THAT(to_string(report),
             ContainsSubstring("not compared: undefined (undefined), meta (meta), "));
}

TEST_CASE("divergence gives the same report by key") {
  const PortedModel model = make_transformer(0);
  std::map<std::string, at::Tensor> actual;
  for (const auto& item : model.reference)
    actual[item.key()] =
        item.value().is_floating_point() ? item.value().to(c10::kBFloat16) : item.value();
  actual["h.0.fc"] = actual["h.0.fc"].transpose(0, 1);
  actual.erase("h.0.act");
  CHECK(divergence(actual, model.reference).first == "h.0.act");
  actual["h.0.act"] = model.reference["h.0.act"];
  const Divergence good = divergence(actual, model.reference);
  CHECK(good);

  CHECK(row_named(good, "h.0.fc").note == "axes permuted as [1, 0, 2]");

  actual["h.1.k"] = model.reference["h.1.k"] * 2;
  const Divergence bad = divergence(actual, model.reference);
  CHECK(bad.first == "h.1.k");
  CHECK(bad.last_good == "h.1.q");
  CHECK(hints_of(bad) == "actual is about expected times 2: a constant factor");

  const at::Tensor x = torch::randn({8, 8});
  CHECK_FALSE(divergence(Named(), Named()));
  CHECK(divergence(Named{{"a", x}}, Named{{"a", x}, {"b", x}}).first == "b");
  CHECK(hints_of(divergence(Named{{"a", x.t()}}, Named{{"a", x}})) ==
        "actual has its axes permuted as [1, 0]");
  CHECK(hints_of(divergence(Named{{"a", x[0]}}, Named{{"a", x}})) == "the shapes differ");
  CHECK(hints_of(divergence(Named{{"a", x.narrow(0, 0, 3).reshape({4, 6})}},
                            Named{{"a", x.narrow(0, 0, 3).reshape({6, 4})}})) ==
        "the shapes differ");
  CHECK(hints_of(divergence(Named{{"a", at::Tensor()}, {"b", x}}, Named{{"a", x}, {"b", x}})) ==
        "actual is undefined");
  CHECK_THAT(hints_of(divergence(Named{{"m.a", x}, {"m.b", x}}, Named{{"a", x}, {"b", x}})),
             ContainsSubstring("start with \"m.\""));
  CHECK(divergence(Named{{"k.weight", x}, {"k.bias", x[0] * 1e-7}},
                   Named{{"k.weight", x}, {"k.bias", x[1] * 1e-7}}));
  CHECK_FALSE(divergence(Named{{"k.weight", x}, {"k.bias", x[0] * 1e-2}},
                         Named{{"k.weight", x}, {"k.bias", x[1] * 1e-7}}));
}

}  // namespace
}  // namespace lovely::test
