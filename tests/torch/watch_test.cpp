// A Watch on seeded training runs, on made-up series, and on awkward input.
#include "lovely/watch.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "lovely/detail/format/columns.hpp"
#include "lovely/trace.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

using EventKind = WatchEvent::Kind;

struct Recipe {
  bool is_adam = false;
  double rate = 0.1;
  int64_t steps = 150;
  int64_t batch = 64;
  int64_t warm_up = 0;
  bool has_norms = false;
  bool is_regression = false;
  bool is_detached = false;
  /// From this step on, most units of the second layer have a very negative bias.
  int64_t killed_at = -1;
  c10::ScalarType dtype = c10::kFloat;
  int64_t detached_from = 0;
};

struct Perceptron : torch::nn::Module {
  torch::nn::Linear first = register_module("first", torch::nn::Linear(8, 48));
  torch::nn::Linear second = register_module("second", torch::nn::Linear(48, 192));
  torch::nn::Linear last = register_module("last", torch::nn::Linear(192, 4));
};

std::vector<WatchEvent> events_of_training(const Recipe& recipe, uint64_t seed,
                                           Watch watch = Watch()) {
  torch::manual_seed(seed);
  Perceptron model;
  model.to(recipe.dtype);
  const at::Tensor teacher = torch::randn({8, 4});
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (recipe.is_adam) {
    optimizer = std::make_unique<torch::optim::Adam>(model.parameters());
  } else {
    optimizer = std::make_unique<torch::optim::SGD>(model.parameters(),
                                                    torch::optim::SGDOptions(1).momentum(0.5));
  }
  for (int64_t step = 0; step < recipe.steps; ++step) {
    const double warmth =
        step < recipe.warm_up ? static_cast<double>(step) / static_cast<double>(recipe.warm_up) : 1;
    optimizer->param_groups()[0].options().set_lr(recipe.rate * warmth);
    if (step == recipe.killed_at) model.second->bias.data().slice(0, 0, 154).fill_(-20);
    const at::Tensor x = torch::randn({recipe.batch, 8});
    const auto activate = [&](const at::Tensor& t) {
      return (recipe.has_norms ? torch::batch_norm(t, {}, {}, {}, {}, true, 0, 1e-5, false) : t)
          .relu();
    };
    const at::Tensor lower = activate(model.first(x.to(recipe.dtype)));
    const at::Tensor hidden = activate(
        model.second(recipe.is_detached && step >= recipe.detached_from ? lower.detach() : lower));
    const at::Tensor output = model.last(hidden).to(c10::kFloat);
    const at::Tensor loss = recipe.is_regression
                                ? torch::mse_loss(output, x.matmul(teacher))
                                : torch::cross_entropy_loss(output, x.matmul(teacher).argmax(1));
    optimizer->zero_grad();
    loss.backward();
    watch.add(step, "loss", loss);
    watch.add(step, "hidden", hidden);
    watch.add(step, "output", output);
    watch.add(step, "rate", recipe.rate * warmth);
    watch.add(step, model);
    optimizer->step();
    watch.add(step, "optimizer", *optimizer);
  }
  UNSCOPED_INFO(watch);
  return watch.events();
}

std::string texts_of(const std::vector<WatchEvent>& events) { return c10::Join("\n", events); }

TEST_CASE("healthy runs raise no event") {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    for (const bool is_adam : {false, true}) {
      const double rate = is_adam ? 3e-3 : 0.05;
      for (const Recipe& recipe :
           {Recipe{is_adam, rate}, Recipe{is_adam, rate, 150, 64, 100},
            Recipe{is_adam, rate / 4, 150, 1}, Recipe{is_adam, rate, 100, 32, 10, true},
            Recipe{is_adam, rate, 150, 16, 30, false, true}}) {
        CAPTURE(seed, is_adam, recipe.batch, recipe.warm_up);
        CHECK(texts_of(events_of_training(recipe, seed)).empty());
      }
    }
  }
}

TEST_CASE("a model that has learnt all there is raises no event") {
  for (const bool has_loss : {false, true}) {
    torch::manual_seed(0);
    torch::nn::Linear model(4, 2);
    const at::Tensor x = torch::randn({64, 4});
    const at::Tensor y = x.matmul(torch::randn({4, 2})) + 1;
    torch::optim::SGD optimizer(model->parameters(), 0.5);
    Watch watch;
    for (int64_t step = 0; step < 200; ++step) {
      optimizer.zero_grad();
      const at::Tensor loss = torch::mse_loss(model(x), y);
      loss.backward();
      watch.add(step, model);
      if (has_loss) watch.add(step, "loss", loss);
      optimizer.step();
    }
    CHECK(model->weight.grad().abs().max().item<double>() < 1e-6);
    CHECK(texts_of(watch.events()).empty());
  }
}

TEST_CASE("sick runs give the right first event") {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    CAPTURE(seed);
    Recipe too_fast{false, 2, 40};
    too_fast.is_regression = true;
    const std::vector<WatchEvent> blown = events_of_training(too_fast, seed);
    REQUIRE_FALSE(blown.empty());
    CHECK((blown[0].kind == EventKind::Explosion && blown[0].step <= 3));
    CHECK(std::any_of(blown.begin(), blown.end(),
                      [](const WatchEvent& event) { return event.kind == EventKind::NotFinite; }));
    CHECK(events_of_training({true, 1, 40}, seed).at(0).kind == EventKind::Explosion);

    Recipe dying{false, 0.05, 40};
    dying.killed_at = 20;
    const std::vector<WatchEvent> dead = events_of_training(dying, seed);
    CHECK_THAT(texts_of(dead),
               Catch::Matchers::Matches("step 20, hidden: 15[4-9] of 192 units are dead"));

    Recipe cut{true, 1e-3, 15};
    cut.is_detached = true;
    CHECK(texts_of(events_of_training(cut, seed)) ==
          "step 0, first.weight: it has never had a gradient; also in 1 other");

    cut.detached_from = 4;
    CHECK_THAT(texts_of(events_of_training(cut, seed)),
               StartsWith("step 4, first.weight: it no longer gets a gradient"));

    Recipe stuck{true, 1e-6, 25};
    stuck.dtype = c10::kBFloat16;
    CHECK_THAT(
        texts_of(events_of_training(stuck, seed)),
        ContainsSubstring("step 0, first.weight: it has a gradient, but has hardly changed"));
    stuck.rate = 3e-3;
    CHECK(texts_of(events_of_training(stuck, seed)).empty());
  }
}

TEST_CASE(
    "a loss is judged by its rise over its recent level, and other scalars once they have "
    "settled") {
  const auto events_of = [](const char* name, const std::function<double(double)>& value) {
    Watch watch;
    for (int step = 0; step < 200; ++step) watch.add(step, name, value(step));
    return texts_of(watch.events());
  };
  CHECK(events_of("loss", [](double s) {
          return s < 10 ? 2.3 : s < 150 ? 0.1 : 2.0;
        }) == "step 150, loss: it exploded from 0.1 to 2");
  CHECK(events_of("loss", [](double s) { return s < 10 || s == 150 ? 2.3 : 0.1; }).empty());
  CHECK(events_of("loss", [](double s) { return s < 150 ? -100 : 500; }) ==
        "step 150, loss: it exploded from -100 to 500");
  CHECK(events_of("loss", [](double s) { return 0.6 - 30 * s; }).empty());
  CHECK(events_of("loss", [](double s) { return std::sin(s * s); }).empty());
  CHECK(events_of("speed", [](double s) { return s < 1 ? 30 : 5000; }).empty());
  CHECK(events_of("norm", [](double s) { return s < 50 ? 30 : 5000; }) ==
        "step 50, norm: it exploded from 30 to 5e+03");
}

TEST_CASE("a cause comes before its gradients, and a mistake of the caller's shows in the view") {
  Perceptron model;
  const Perceptron namesake;
  const at::Tensor x = torch::full({2, 8}, kNan);
  model.first(x).sum().backward();
  Watch watch;
  watch.add(0, model);
  watch.add(0, namesake);
  watch.add(0, "x", x);
  CHECK(watch.events().at(0).name == "x");
  CHECK_THAT(to_string(watch), ContainsSubstring("\nfirst.weight#2 "));

  model.zero_grad(false);
  Watch idle;
  idle.add(0, model);
  CHECK_THAT(to_string(idle), ContainsSubstring("all gradients are zero"));
}

TEST_CASE("ReLUs that a high rate kills are found, and a deep sigmoid's gradient") {
  const std::vector<WatchEvent> events = events_of_training({true, 0.15, 150}, 0);
  CHECK(std::any_of(events.begin(), events.end(),
                    [](const WatchEvent& event) { return event.kind == EventKind::DeadUnits; }));

  torch::nn::Sequential net;
  for (int layer = 0; layer < 12; ++layer)
    net->extend(*torch::nn::Sequential(torch::nn::Linear(16, 16), torch::nn::Sigmoid()));
  Watch watch;
  for (int64_t step = 0; step < 6; ++step) {
    net->zero_grad();
    net->forward(torch::randn({8, 16})).mean().backward();
    watch.add(step, net);
  }
  CHECK_THAT(texts_of(watch.events()),
             Catch::Matchers::Matches(
                 "step 0, [0-9]+.weight: its gradient's RMS is vanishing: .*; also in . others?"));
}

TEST_CASE("events come oldest first and once, and the callback may use the Watch or throw") {
  std::vector<WatchEvent> called;
  std::optional<Watch> watch;
  WatchOptions options;
  options.on_event = [&](const WatchEvent& event) {
    called.push_back(event);
    CHECK(watch->events().size() == called.size());
  };
  watch.emplace(options);
  for (int64_t step = 0; step < 60; ++step) {
    watch->add(step, "fades", torch::randn({50}) * (step < 20 ? 1 : 1e-9));
    watch->add(step, "blows", torch::randn({50}) * (step < 22 ? 1 : 1e4));
    watch->add(step, "slow", torch::ones({2}) * std::pow(1.2, static_cast<double>(step)));
    watch->add(step, "loss", step < 40 ? 1.0 : kNan);
    watch->add(step, "tokens", step * step * step);
  }
  CHECK_THAT(texts_of(watch->events()),
             Catch::Matchers::Matches(
                 "step 1, slow: its RMS has grown since then, from 1 to 1.02e.03\nstep 20, fades: "
                 "its RMS vanished from .*\nstep 22, blows: "
                 "its RMS exploded from .*\nstep 40, loss: it is NaN"));
  CHECK(called.at(0).name == "blows");
  CHECK(
      to_json(called.back()) ==
      R"({"version":1,"type":"event","step":40,"name":"loss","kind":"not_finite","is_gradient":false,"message":"it is NaN","others":[],"repeats":0})");

  options.on_event = [](const WatchEvent& event) { TORCH_CHECK(false, event); };
  Watch strict(options);
  CHECK(error_of([&] {
          strict.add(3, "x", torch::tensor({1.0, kInf}));
        }) == "step 3, x: Inf in 1 of 2 values");
  CHECK(strict.events().size() == 1);
}

/// The number after a key in the JSON of a Watch.
double number_at(const Watch& watch, const std::string& key) {
  const std::string json = to_json(watch);
  return std::stod(json.substr(json.find('"' + key + "\":") + key.size() + 3));
}

TEST_CASE("dead units lie along the chosen dimension") {
  at::Tensor x = torch::rand({4, 6, 5, 8}) - 2;
  x.slice(1, 0, 2).zero_();
  x.slice(3, 0, 5).zero_();
  x[0][0][0][7] = kNan;
  for (const at::Tensor& t : {x, on_fake_device(x), on_fake_device(x.repeat({200, 1, 1, 1}))}) {
    Watch by_rank;
    by_rank.add(0, "x", t);
    CHECK((number_at(by_rank, "units") == 6 && number_at(by_rank, "dead_units") == 1));
    Watch by_call;
    by_call.add(0, "x", t, -1);
    CHECK((number_at(by_call, "units") == 8 && number_at(by_call, "dead_units") == 5));
    CHECK_THAT(to_string(by_call), EndsWith("62.5%"));
  }
}

TEST_CASE("low precision counts what the cast would lose") {
  torch::manual_seed(0);
  for (const c10::ScalarType dtype : {c10::kHalf, c10::kFloat8_e5m2, c10::kFloat8_e4m3fn}) {
    const at::Tensor ties = torch::tensor(
        {0.0, 0x1p-25, 0x1p-17, 0x1p-10, 464.0, 61440.0, 65520.0, kInf, kNan}, c10::kFloat);
    const at::Tensor sizes = torch::cat({(torch::rand({100000}) * 50 - 30).exp2(), ties,
                                         ties.nextafter(ties * 2), ties.nextafter(ties / 2)});
    const at::Tensor x = torch::cat({sizes, -sizes});
    const at::Tensor cast = x.to(dtype).to(c10::kFloat);
    for (const at::Tensor& t : {x, on_fake_device(x)}) {
      WatchOptions options;
      options.low_precision = dtype;
      Watch watch(options);
      watch.add(0, "x", t);
      CHECK(number_at(watch, "underflows") == (cast.eq(0) & x.ne(0)).sum().item<double>());
      // Some versions saturate a cast to the type that has no Inf.
      const at::Tensor lost = dtype == c10::kFloat8_e4m3fn ? x.abs() > 464 : ~cast.isfinite();
      CHECK(number_at(watch, "overflows") == (lost & x.isfinite()).sum().item<double>());
      CHECK_THAT(to_string(watch), ContainsSubstring("under") && ContainsSubstring("over"));
    }
  }
}

TEST_CASE("the update ratio is the change over the weight") {
  WatchOptions options;
  options.update_ratio = true;
  for (const c10::Device device : {c10::Device(c10::kCPU), kFake}) {
    Watch watch(options);
    const at::Tensor weight = torch::randn({300, 400}).to(device).requires_grad_();
    for (int64_t step = 0; step < 3; ++step) {
      weight.data().mul_(1.25);
      watch.add(step, "w", weight);
    }
    CHECK(std::abs(number_at(watch, "update_ratio") - 0.2) < 1e-6);
  }
}

TEST_CASE("merging hides no spike and no NaN, and the history stays small") {
  Watch watch;
  for (int64_t step = 0; step < 20000; ++step) {
    watch.add(step, "x", step == 777 ? 9.0 : step == 5555 ? -4.0 : step == 12345 ? kNan : 1.0);
    if (step % 7 == 0)
      watch.add(step, "t", torch::full({3}, step == 7000 ? 15.0 : step == 14 ? kInf : 1.0));
  }
  const std::string json = to_json(watch);
  CHECK(json.size() < 40000);
  CHECK_THAT(
      json,
      ContainsSubstring(R"({"first":768,"last":895,"low":1.0,"high":9.0,"not_finite":false})") &&
          ContainsSubstring(
              R"({"first":12288,"last":12415,"low":1.0,"high":1.0,"not_finite":true})"));
  CHECK_THAT(to_string(watch), ContainsSubstring(" 9 ┤") && ContainsSubstring("-4 ┤") &&
                                   ContainsSubstring("─!─") &&
                                   ContainsSubstring("t     !▁▁▁▁▁▁▁▁▁▁█▁▁▁"));
}

TEST_CASE("the view fits its room, with troubled rows first and names as text") {
  for (const auto& [width, height] :
       {std::pair{40, 10}, std::pair{57, 13}, std::pair{80, 24}, std::pair{200, 60}}) {
    for (const bool ascii : {false, true}) {
      const OptionsGuard guard(options_with(&Options::ascii, ascii));
      WatchOptions options;
      options.width = width;
      options.height = height;
      options.update_ratio = true;
      options.low_precision = c10::kHalf;
      Watch watch(options);
      const at::Tensor weight = torch::randn({5, 5}).requires_grad_();
      weight.mutable_grad() = torch::randn({5, 5}) * 1e-7;
      for (int64_t step = 0; step < 15; ++step) {
        watch.add(step, "scalars",
                  std::vector<double>{-1.234e-100, 1e300 * static_cast<double>(step), 0, 1});
        watch.add(step, std::string(90, 'w') + "\x1b[2J\n重み", weight);
        watch.add(step, "layers", torch::randn({70, 4, 4}).relu().unbind());
        watch.add(step, "unseen", std::make_pair(&step, torch::ones(2).to(c10::kMeta)));
        watch.add(step, "sick", torch::full({2}, step < 9 ? 1 : kNan));
      }
      const std::string text = to_string(watch);
      CAPTURE(text);
      std::istringstream lines(text);
      int count = 0;
      for (std::string line; std::getline(lines, line); ++count)
        CHECK(detail::columns_of(line) <= static_cast<size_t>(width));
      CHECK(count <= height);
      CHECK_THAT(text, ContainsSubstring("\nsick ") && ContainsSubstring("more rows") &&
                           ContainsSubstring("not watched: unseen.0") &&
                           !ContainsSubstring("\x1b"));
      if (ascii)
        CHECK(std::all_of(text.begin(), text.end(), [](char c) { return c > 0 && c < 127; }));
    }
  }
  CHECK(fmt::format("{}", Watch()) == "nothing has been watched");
}

TEST_CASE("a chart is a line") {
  const OptionsGuard guard(options_with(&Options::ascii, true));
  WatchOptions options;
  options.width = 40;
  options.height = 12;
  Watch watch(options);
  for (const int64_t step : {0, 10, 20}) watch.add(step, "loss", step == 10 ? 0 : 4);
  CHECK(to_string(watch) ==
        "steps 0 to 20: 1 watched, no events\nloss 4\n"
        "         4 |****                    ****\n"
        "           |    *******       ******\n"
        "         0 |           *******\n"
        "           +----------------------------");
}

TEST_CASE("one add of a model waits at most three times, and changes and holds nothing") {
  std::vector<at::Tensor> parameters;
  for (int64_t i = 0; i < 40; ++i) {
    const at::Tensor values = torch::randn({i % 2 == 0 ? 3 : 300, 300});
    parameters.push_back(on_fake_device(values).requires_grad_());
    parameters.back().mutable_grad() = on_fake_device(i == 7 ? values.log() : values);
    parameters.push_back(on_fake_device(values.relu()));
  }
  const std::filesystem::path folder = "watch-waits-" + std::to_string(getpid());
  for (const bool has_extras : {false, true}) {
    WatchOptions options;
    if (has_extras) options = {folder, "", 1, 10, std::nullopt, true, c10::kHalf};
    Watch watch(options);
    const int64_t allocated = fake_device().allocated;
    for (int64_t step = 0; step < 2; ++step) {
      fake_device().reset();
      watch.add(step, parameters);
      CHECK(fake_device().host_reads <= 3);
    }
    CHECK(texts_of(watch.events()).rfind("step 0, 14: NaN in ", 0) == 0);
    CHECK((fake_device().allocated == allocated) != has_extras);
  }
  std::filesystem::remove_all(folder);

  const at::Tensor leaf = torch::randn({4, 4}).requires_grad_();
  const at::Tensor hidden = leaf.relu();
  Watch watch;
  const at::Tensor random_state = at::detail::getDefaultCPUGenerator().get_state();
  const auto before = std::tuple(leaf.use_count(), hidden.use_count(), leaf._version(),
                                 hidden.storage().use_count());
  watch.add(0, "both", std::tuple(leaf, hidden));
  CHECK(before == std::tuple(leaf.use_count(), hidden.use_count(), leaf._version(),
                             hidden.storage().use_count()));
  CHECK(random_state.equal(at::detail::getDefaultCPUGenerator().get_state()));
  CHECK_THAT(to_string(watch), ContainsSubstring("no gradient was seen"));
}

TEST_CASE("a Watch takes every kind of tensor, from several threads, at its interval") {
  WatchOptions options;
  options.interval = 5;
  options.update_ratio = true;
  options.low_precision = c10::kHalf;
  Watch watch(options);
  const at::Tensor x = torch::randn({4, 6});
  const std::vector<at::Tensor> kinds{{},
                                      x.to_sparse(),
                                      x > 0,
                                      torch::complex(x, x),
                                      x.to(c10::kMeta),
                                      torch::zeros({0, 3}),
                                      x.to(c10::kFloat8_e5m2),
                                      torch::quantize_per_tensor(x, 0.1, 0, c10::kQInt8),
                                      x._neg_view(),
                                      x.clone().requires_grad_()};
  std::vector<std::thread> threads;
  for (int64_t first = 0; first < 3; ++first) {
    threads.emplace_back([&, first] {
      for (int64_t step = first; step < 100; step += 3) {
        watch.add(step, "kinds", kinds);
        watch.add(step, "metrics", std::map<std::string, double>{{"a", 1}});
        (void)to_string(watch);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK_THAT(to_string(watch), StartsWith("steps 0 to 99: 8 watched, no events\n") &&
                                   ContainsSubstring("not watched: kinds.4 (meta, at step ") &&
                                   ContainsSubstring("\nmetrics.a 1\n"));
}

TEST_CASE("a full disk gives one warning, and leaves a log of whole lines") {
  const std::string path = "watch-full-" + std::to_string(getpid()) + ".jsonl";
  std::ofstream(path) << R"({"version":1,"cut)";
  const Warnings warnings;
  Watch watch({"", path});
  rlimit unlimited{};
  getrlimit(RLIMIT_FSIZE, &unlimited);
  const rlimit small{1200, unlimited.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  for (int64_t step = 0; step < 10; ++step) watch.add(step, "loss", 1.5);
  setrlimit(RLIMIT_FSIZE, &unlimited);
  std::signal(SIGXFSZ, handler);
  watch.add(10, "loss", 1.5);

  CHECK(warnings.text == "lovely::Watch: cannot write to \"" + path +
                             "\": File too large. The run goes on, and the log lacks the steps "
                             "that cannot be written.");
  CHECK_THAT(to_string(watch), StartsWith("steps 0 to 10: 1 watched, no events\ncannot write to "));
  std::ifstream log(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);) lines.push_back(line);
  REQUIRE(lines.size() == 4);
  CHECK(lines[0] == R"({"version":1,"cut)");
  for (size_t i = 1; i < 4; ++i)
    CHECK_THAT(lines[i], StartsWith(fmt::format(R"({{"version":1,"type":"scalar","step":{},)",
                                                i == 3 ? 10 : i - 1)) &&
                             EndsWith("null}"));
  CHECK_THAT(error_of([&] { Watch({path + "/runs"}); }),
             StartsWith("lovely::Watch: tensorboard must be a path that can be written, but got"));
  std::filesystem::remove(path);
}

TEST_CASE("a Watch refuses bad arguments") {
  CHECK(error_of([] {
          Watch({"", "", 0});
        }) == "lovely::Watch: interval must be at least 1, but got 0");
  CHECK(error_of([] {
          Watch({"", "", 1, 10, 0, false, c10::kInt});
        }) ==
        "lovely::Watch: low_precision must be float16, bfloat16 or a signed float8 type, but got "
        "int32");
  CHECK(error_of([] { Watch().add(-1, "x", 1); }) ==
        "lovely::Watch::add: step must be at least 0, but got -1");
  CHECK(error_of([] {
          Watch().add(0, "x", torch::ones({2, 2}), 2);
        }) == "lovely::Watch::add: unit_dim must be one of the tensor's 2 dimensions, but got 2");
}

TEST_CASE("a NanTracer that is given the model names the parameter") {
  Perceptron model;
  torch::optim::Adam optimizer(model.parameters(), torch::optim::AdamOptions().eps(0));
  for (const at::Tensor& parameter : model.parameters())
    parameter.mutable_grad() = torch::ones_like(parameter);
  model.second->weight.grad().zero_();
  NanTracer tracer(model);
  optimizer.step();
  CHECK_THAT(without_sites(tracer.first().value()),
             StartsWith("NaN made by aten::addcdiv_, in self at [0, 0], which is second.weight\n  "
                        "input  self (second.weight): "));
  CHECK_THAT(to_json(*tracer.first()), ContainsSubstring(R"("parameter":"second.weight")"));
  tracer.reset();
  (void)(model.last->bias.grad() - 2).sqrt();
  CHECK_THAT(without_sites(tracer.first().value()),
             StartsWith("NaN made by aten::sqrt, in result at [0]\n"));
  tracer.reset();
  (void)model.second->weight.grad()[3].div(0);
  CHECK_THAT(without_sites(tracer.first().value()),
             StartsWith("NaN made by aten::div, in result at [0], with second.weight.grad\n"));
  model.first->weight.data()[1][0] = kInf;
  tracer.reset();
  (void)model.first(torch::zeros({2, 8}));
  CHECK_THAT(without_sites(tracer.first().value()), ContainsSubstring(", from first.weight\n"));
}

}  // namespace
}  // namespace lovely::test
