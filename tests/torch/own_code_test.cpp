// The NaN tracer and the program's own code, which writes through pointers.
#include "lovely/trace.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// How a function goes wrong, in one of its two directions.
enum class Way { Sound, Empty, Clone, Blob, ThenOperator, Masked };

at::Tensor own_kernel(const at::Tensor& x, Way way) {
  if (way == Way::Blob) {
    auto* values = new float[4]{1, 1, NAN, 1};
    return at::from_blob(values, {4}, [](void* data) { delete[] static_cast<float*>(data); });
  }
  const at::Tensor result = way == Way::Clone ? x.clone() : at::empty({4});
  for (int i = 0; i < 4; ++i) result.data_ptr<float>()[i] = i == 2 && way != Way::Sound ? NAN : 1;
  return way == Way::ThenOperator ? result * 2 + 1
         : way == Way::Masked     ? result.nan_to_num()
                                  : result;
}

struct Handmade : torch::autograd::Function<Handmade> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, Way way, Way way_back) {
    context->saved_data["way"] = static_cast<int>(way_back);
    return own_kernel(x, way);
  }
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {own_kernel(gradients[0], static_cast<Way>(context->saved_data["way"].toInt())), {}, {}};
  }
};

std::string own_verdict(const std::function<void(const NanTracer&)>& run,
                        TraceOptions options = {}) {
  const NanTracer tracer(std::move(options));
  run(tracer);
  const std::optional<NanFinding> finding = tracer.first();
  std::string text = finding ? without_sites(*finding) : "none";
  const size_t name = text.find("lovely::test::");
  if (name != std::string::npos) text.erase(name, text.find("Handmade") - name);
  return text.substr(0, text.find('\n'));
}

TEST_CASE("A NaN that leaves a custom function is blamed on it, however it was written") {
  const at::Tensor x = at::ones({4}).requires_grad_();
  for (const Way way : {Way::Empty, Way::Clone, Way::Blob, Way::ThenOperator}) {
    CAPTURE(way);
    const std::string backward = "NaN made by the backward of Handmade, in grad_input[0] at [2]";
    CHECK(own_verdict([&](const NanTracer&) {
            Handmade::apply(x, Way::Sound, way).sum().backward();
          }) == backward);
    x.mutable_grad().reset();
    CHECK(own_verdict([&](const NanTracer&) {
            torch::autograd::grad({Handmade::apply(x * 2, Way::Sound, way).sum()}, {x});
          }) == backward);

    const std::string forward = "NaN made by Handmade, in result at [2]";
    CHECK(own_verdict([&](const NanTracer&) { Handmade::apply(x, way, Way::Sound).exp(); }) ==
          forward);
    CHECK(own_verdict([&](const NanTracer&) {
            Handmade::apply(x * 2, way, Way::Sound).view({2, 2}).clone();
          }) == forward);
    at::Tensor kept;
    if (way != Way::Blob)
      CHECK(own_verdict([&](const NanTracer&) { kept = Handmade::apply(x, way, Way::Sound); }) ==
            forward);
  }
}

TEST_CASE("A custom function is not blamed for what it masks, is given, or is excused") {
  const at::Tensor x = at::ones({4}).requires_grad_();
  for (const Way way : {Way::Sound, Way::Masked})
    CHECK(own_verdict([&](const NanTracer&) { Handmade::apply(x, way, way).sum().backward(); }) ==
          "none");
  const at::Tensor bad = at::full({4}, NAN).requires_grad_();
  CHECK_THAT(
      own_verdict([&](const NanTracer&) { Handmade::apply(bad, Way::Clone, Way::Sound).exp(); }),
      StartsWith("NaN entered from outside"));
  CHECK_THAT(own_verdict([&](const NanTracer&) {
               Handmade::apply(x, Way::Sound, Way::Clone).backward(bad.detach());
             }),
             StartsWith("NaN entered from outside"));
  x.mutable_grad().reset();
  CHECK(own_verdict([&](const NanTracer&) {
          at::Tensor y;
          {
            const NanTracer::Exempt exempt;
            y = Handmade::apply(x, Way::Empty, Way::Empty);
          }
          torch::autograd::grad({y.nan_to_num().sum()}, {x}, {}, {}, false, true);
        }) == "none");

  // The hook stays on the node, and must do nothing once the tracer is gone.
  const at::Tensor loss = Handmade::apply(x, Way::Sound, Way::Empty).sum();
  CHECK(own_verdict([&](const NanTracer&) { torch::autograd::grad({loss}, {x}, {}, true); }) !=
        "none");
  CHECK(torch::autograd::grad({loss}, {x})[0].isnan().sum().item<int>() == 1);
}

TEST_CASE("A NaN that a kernel wrote is found, even if no operator takes it") {
  const at::Tensor x = at::ones({4});
  at::Tensor kept;
  CHECK(own_verdict([&](const NanTracer&) { kept = own_kernel(x, Way::Clone); }) ==
        "NaN written through a pointer, after aten::clone, in result at [2]");
  CHECK_THAT(own_verdict([&](const NanTracer& tracer) {
               kept = at::zeros({4});
               kept[2].data_ptr<float>()[0] = NAN;
               CHECK_THAT(error_of([&] { tracer.check(); }), ContainsSubstring("aten::zeros"));
             }),
             StartsWith("NaN written through a pointer"));
  for (const Way way : {Way::Clone, Way::ThenOperator}) {
    const c10::NoGradGuard no_grad;
    CHECK(own_verdict([&](const NanTracer&) { kept = Handmade::apply(x, way, Way::Sound); }) !=
          "none");
  }
  CHECK(own_verdict([&](const NanTracer&) { kept = own_kernel(x, Way::Masked); }) == "none");

  // Memory that is only allocated may hold anything.
  CHECK(own_verdict([&](const NanTracer&) {
          std::fill_n((kept = at::empty({1000})).data_ptr<float>(), 1000, NAN);
          kept.reset();
          kept = at::empty({1000});
        }) == "none");

  int calls = 0;
  {
    const NanTracer tracer({false, {}, 5, [&](const NanFinding&) { ++calls; }});
    kept = own_kernel(x, Way::Clone);
  }
  CHECK(calls == 1);
}

TEST_CASE("A kernel's NaN is found whatever comes before or after") {
  const at::Tensor x = at::ones({4});
  at::Tensor kept;
  const auto kernel = [&] { return own_kernel(x, Way::Empty); };
  const std::vector<std::function<void(const NanTracer&)>> runs{
      [&](const NanTracer&) { kept = kernel().clone(); },
      [&](const NanTracer&) { kept = kernel().to(at::kHalf); },
      [&](const NanTracer&) {
        kept = at::cat({x, kernel()});
      },
      [&](const NanTracer&) { kept = x.clone().copy_(kernel()); },
      [&](const NanTracer&) { kept = kernel().detach(); },
      [&](const NanTracer&) { kernel().argmax(); },
      [&](const NanTracer&) { kernel()[2].item(); },
      [&](const NanTracer&) { (kept = kernel()).isnan(); },
      [&](const NanTracer&) { (kept = at::empty({0}).resize_({3})).data_ptr<float>()[0] = NAN; },
      [&](const NanTracer&) {
        (kept = at::empty({2, 1}))[0].fill_(1).data_ptr<float>()[1] = NAN;
      },
      [&](const NanTracer& tracer) {
        kept = at::zeros({2});
        tracer.check();
        kept.data_ptr<float>()[0] = NAN;
      }};
  // In deterministic mode, LibTorch fills what it allocates with NaN.
  for (const bool is_deterministic : {false, true}) {
    at::globalContext().setDeterministicAlgorithms(is_deterministic, false);
    for (size_t i = 0; i < runs.size(); ++i) {
      CAPTURE(is_deterministic, i);
      CHECK_THAT(own_verdict(runs[i]), StartsWith("NaN written through a pointer"));
    }
    CHECK(own_verdict([&](const NanTracer&) { kept = at::empty({9}).to(at::kHalf).clone(); }) ==
          "none");
    at::globalContext().setDeterministicAlgorithms(false, false);
  }
}

TEST_CASE("A kernel's NaN is found in a part of a tensor that no operator takes") {
  // The larger one is too large to be read at each check.
  for (const int64_t columns : {4, 1 << 17}) {
    at::Tensor kept;
    const auto verdict_after = [&](const std::function<void()>& use) {
      return own_verdict([&](const NanTracer&) {
        (kept = at::zeros({3, columns})).data_ptr<float>()[columns + 2] = NAN;
        use();
      });
    };
    const std::vector<std::function<void()>> pass_it_by{
        [&] { kept[0].exp(); },
        [&] { kept.select(1, 1) * kept.select(1, 3); },
        [&] { kept[2].clone(); },
        [&] {
          kept.data_ptr<float>()[1] = NAN;
          kept[0].nan_to_num();
        },
        [&] {
          kept[0].expand({3, columns}).sum();
        },
        [&] {
          for (int step = 0; step < 100; ++step) kept[0].sum();
        }};
    const std::vector<std::function<void()>> clean_it{
        [&] { kept[1].nan_to_num(); }, [&] { kept.select(1, 2).nan_to_num() + kept[0][0]; },
        [&] { kept.t().nan_to_num(); }, [&] { kept[0].copy_(kept[1].nan_to_num()).sum(); },
        [&] {
          const NanTracer::Exempt guard;
          kept[1].exp();
        }};
    for (size_t i = 0; i < pass_it_by.size(); ++i) {
      CAPTURE(columns, i);
      CHECK(verdict_after(pass_it_by[i]) ==
            "NaN written through a pointer, after aten::zeros, in result at [1, 2]");
    }
    for (size_t i = 0; i < clean_it.size(); ++i) {
      CAPTURE(columns, i);
      CHECK(verdict_after(clean_it[i]) == "none");
    }
  }

  at::Tensor buffer;
  CHECK_THAT(own_verdict([&](const NanTracer& tracer) {
               buffer = at::zeros({4});
               std::vector<at::Tensor> sliced;
               for (int step = 0; step < 70; ++step) {
                 sliced.emplace_back(at::zeros({2}))[0].exp();
                 tracer.check();
               }
               buffer.data_ptr<float>()[3] = NAN;
             }),
             EndsWith("at [3]"));
  CHECK_THAT(own_verdict([&](const NanTracer&) {
               (buffer = at::empty_strided({65, 2}, {1, 65}).zero_()).data_ptr<float>()[64] = NAN;
               for (int step = 0; step < 100; ++step) buffer[step % 64].sum();
             }),
             EndsWith("at [64, 0]"));
  CHECK(own_verdict([&](const NanTracer&) {
          (buffer = at::zeros({2, 4}))[0].view(at::kInt).fill_(-1);
          buffer[1].sum();
        }) == "none");
  // The owner of borrowed memory may do as it likes with it afterwards.
  std::vector<float> owned(4);
  CHECK(own_verdict([&](const NanTracer&) {
          (buffer = at::from_blob(owned.data(), {2, 2}).zero_())[0].sum();
          owned[3] = NAN;
        }) == "none");
  CHECK_THAT(own_verdict([&](const NanTracer& tracer) {
               buffer = at::zeros({2, 2});
               for (const float value : {1.0F, NAN}) {
                 tracer.check();
                 buffer.data_ptr<float>()[3] = value;
                 buffer[0].sum();
               }
             }),
             EndsWith("at [1, 1]"));
  // What was only allocated is no finding, though in this mode it is full of NaN.
  at::globalContext().setDeterministicAlgorithms(true, false);
  CHECK(own_verdict([&](const NanTracer&) {
          (buffer = at::empty({2, 2}))[0].fill_(1).sum();
        }) == "none");
  at::globalContext().setDeterministicAlgorithms(false, false);
}

TEST_CASE("A hand-written optimizer's NaN is found in the model") {
  for (const bool in_gradient : {false, true}) {
    torch::nn::Linear model(2, 1);
    const NanTracer tracer(model);
    model(at::ones({2})).backward();
    (in_gradient ? model->weight.grad() : model->weight).data_ptr<float>()[1] = NAN;
    CHECK_THAT(without_sites(tracer.first().value()),
               ContainsSubstring(in_gradient ? "which is weight.grad\n" : "which is weight\n"));
  }
}

struct Power : torch::autograd::Function<Power> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& x,
                            const at::Tensor& /*exponent*/) {
    return x.clone();
  }
  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return {gradients[0], own_kernel(gradients[0], Way::Empty)};
  }
};

TEST_CASE(
    "A custom function is not blamed for a gradient that nobody wants, or a NaN that it hands on") {
  const at::Tensor x = at::ones({4}).requires_grad_();
  const at::Tensor bad = at::full({2}, NAN);
  CHECK(own_verdict([&](const NanTracer&) { Power::apply(x, at::ones({4})).sum().backward(); }) ==
        "none");
  CHECK_THAT(own_verdict([&](const NanTracer&) {
               Power::apply(at::cat({x, bad}), x).exp();
             }),
             StartsWith("NaN entered from outside"));
}

TEST_CASE("check() does not pass outputs that could not be read") {
  const at::Tensor there = on_fake_device(at::ones({3}));
  const Warnings warnings;
  NanTracer tracer;
  fake_device().sticky_error = "the device is lost";
  there.exp();
  fake_device().sticky_error.clear();
  CHECK(error_of([&] { tracer.check(); }) ==
        "lovely::NanTracer: it found no NaN, but an output of aten::exp could not be read (the "
        "device is lost), of 1 in all");
  tracer.reset();
  CHECK(error_of([&] { tracer.check(); }) == "no error");
}

}  // namespace
}  // namespace lovely::test
