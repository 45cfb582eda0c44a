// What a Watch must not miss, drop or say twice, on made-up series.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "lovely/watch.hpp"
#include "support/blocks.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

std::string events_text(const Watch& watch) { return c10::Join("\n", watch.events()); }

std::string events_of_loss(int steps, const std::function<double(double)>& loss) {
  Watch watch;
  torch::manual_seed(0);
  const at::Tensor noise = 1 + torch::randn({steps}, at::kDouble) / 20;
  for (int step = 0; step < steps; ++step) {
    watch.add(step, "loss", loss(step) * noise.data_ptr<double>()[step]);
    if (step % 100 == 99) watch.add(step, "val_loss", loss(step));
  }
  return events_text(watch);
}

TEST_CASE("an interval drops no scalar, and leaves no name without looks") {
  Watch watch({"", "", 10});
  for (int step = 0; step < 300; ++step) {
    watch.add(step, "x", at::full({2}, step == 5 ? kNan : 1));
    if (step % 100 != 99) continue;
    watch.add(step, "val_loss", step == 199 ? kNan : 1.0);
    watch.add(step, "val_output", at::full({2}, step == 299 ? kInf : 1));
  }
  CHECK(events_text(watch) ==
        "step 199, val_loss: it is NaN\nstep 299, val_output: Inf in 2 of 2 values");
}

TEST_CASE("a Watch goes on judging after an Inf, and counts the repeats") {
  Watch watch;
  int step = 0;
  for (const double loss : {1.0, kInf, 1.0, 1.0, kNan, kNan, 1.0, kInf, 1.0, kInf})
    watch.add(step++, "loss", loss);
  CHECK(events_text(watch) == "step 1, loss: it is Inf\nstep 4, loss: it is NaN; 2 more times");

  Watch model;
  const at::Tensor weight = at::ones({2, 2}).requires_grad_();
  for (step = 0; step <= 100; ++step) {
    weight.mutable_grad() = at::full({2, 2}, step == 3 ? kInf : 1);
    weight.data().add_(step == 100 ? kNan : step == 50 ? 1e4 : 1e-3);
    model.add(step, "w", weight);
  }
  CHECK_THAT(events_text(model),
             Catch::Matchers::Matches("step 3, w: Inf in .* of its gradient\nstep 50, w: its RMS "
                                      "exploded .*\nstep 100, w: NaN in 4 of 4 values"));
}

TEST_CASE("weights that stop changing are found, also in the second of two unnamed models") {
  for (const int stop : {0, 3, 100}) {
    torch::manual_seed(0);
    const std::array<torch::nn::Linear, 2> models{torch::nn::Linear(4, 4), torch::nn::Linear(4, 4)};
    Watch watch;
    for (int step = 0; step < 130; ++step) {
      for (const torch::nn::Linear& model : models) {
        for (const at::Tensor& parameter : model->parameters())
          parameter.mutable_grad() = at::randn_like(parameter);
        watch.add(step, model);
        for (const at::Tensor& parameter : model->parameters())
          parameter.data().sub_(parameter.grad(),
                                &model == models.data() || step < stop ? 1e-3 : 0);
      }
    }
    CHECK(events_text(watch) ==
          fmt::format("step {}, weight#2: it has a gradient, but {}; also in 1 other", stop,
                      stop == 0 ? "has never changed" : "is unchanged since then"));
  }
}

TEST_CASE("a loss that rises slowly, or never falls, is an event") {
  CHECK_THAT(events_of_loss(3000, [](double s) { return 4.9 * std::pow(19000 / 4.9, s / 3000); }),
             StartsWith("step 0, loss: the loss has risen since then"));
  CHECK_THAT(events_of_loss(2000, [](double s) { return 0.33 + 2.17 * std::abs(s - 1000) / 1000; }),
             Catch::Matchers::Matches(
                 "step (980|1000), loss: the loss has risen since then, from 0.3.* to 1..*"));
  CHECK_THAT(events_of_loss(900, [](double s) { return s < 100 || s > 300 ? 2.3 : 1.2; }),
             ContainsSubstring("has risen"));
  CHECK_THAT(events_of_loss(400, [](double) { return 2.3; }),
             StartsWith("step 0, loss: the loss has not fallen"));
  CHECK(events_of_loss(3000, [](double s) { return 0.5 + 2 * std::exp(-s / 50); }).empty());
  Watch watch;
  for (int step = 0; step < 500; ++step) watch.add(step, "loss", step < 100 ? 2 - step / 100.0 : 1);
  CHECK_THAT(
      to_string(watch),
      StartsWith("steps 0 to 499: 1 watched, no events\nloss has stopped falling at step 100\n"));
}

TEST_CASE("slow growth is said by 100 times, with the step at which it began") {
  torch::manual_seed(0);
  Watch watch;
  for (int step = 0; step < 250 + 25; ++step)
    watch.add(step, "h", torch::randn({4000}) * std::pow(1.2, std::max(step - 249, 0)));
  CHECK_THAT(events_text(watch), StartsWith("step 250, h: its RMS has grown since then"));
}

TEST_CASE("which scalar is the loss comes from facts or from the user") {
  const at::Tensor leaf = at::ones({}).requires_grad_();
  const auto events = [&](const std::string& name, bool has_graph, const std::string& chosen) {
    WatchOptions options;
    options.loss = chosen;
    Watch watch(options);
    for (int step = 0; step < 200; ++step)
      watch.add(step, name,
                (has_graph ? leaf : leaf.detach()) * (step < 10 || step >= 150 ? 2.3 : 0.1));
    return watch.events().size();
  };
  CHECK((events("objective", true, "") == 1 && events("objective", false, "objective") == 1));
  CHECK((events("objective", false, "") == 0 && events("loss", true, "other") == 0));

  for (const char* name : {"kl_loss", "kl"}) {
    Watch watch;
    int step = 0;
    for (const double term : {29, 35, 60, 129, 400, 900, 1490}) {
      watch.add(step, "loss", 55000.0 - 6000 * step);
      watch.add(step, name, term);
      ++step;
    }
    CHECK(events_text(watch).empty());
  }
}

TEST_CASE("units that go quiet are no event while the run learns") {
  for (const bool learns : {true, false}) {
    Watch watch;
    for (int step = 0; step < 200; ++step) {
      const at::Tensor hidden = at::ones({64, 32});
      if (step >= 10) hidden.narrow(1, 0, 20).zero_();
      watch.add(step, "hidden", hidden);
      watch.add(step, "loss", std::max(std::pow(0.95, step), learns ? 1e-4 : 0.5));
    }
    CHECK(events_text(watch) == (learns ? "" : "step 10, hidden: 20 of 32 units are dead"));
  }
}

TEST_CASE("a backward NaN in one of 20 blocks is one event, for that block") {
  RootBlocks model(Planted::Backward);
  torch::optim::SGD sgd(model.parameters(), 1e-3);
  Watch watch;
  for (int step = 0; step < 6; ++step) {
    sgd.zero_grad();
    const at::Tensor loss = model.forward(at::randn({4, 8})).square().mean();
    loss.backward();
    watch.add(step, model);
    watch.add(step, "loss", loss);
    sgd.step();
  }
  CHECK(events_text(watch) ==
        "step 0, blocks.13.fc.weight: NaN in 64 of 64 values of its gradient; also in 40 others");
}

TEST_CASE("steps that go back raise no event, and the view has the latest values") {
  Watch watch;
  const auto loss = [](int step) { return 50 * std::pow(0.9, step); };
  for (int step = 0; step < 100; ++step) watch.add(step, "loss", loss(step));
  for (int step = 10; step < 40; ++step) watch.add(step, "loss", loss(step));
  CHECK_THAT(to_string(watch), StartsWith("steps 0 to 39: 1 watched, no events\nloss 0.821"));
  for (int step = 0; step < 300; ++step) watch.add(step % 50, "epochs", loss(step / 10));
  CHECK(events_text(watch).empty());
}

TEST_CASE("a resumed run goes on from its log") {
  const std::string path = "watch-resumed-" + std::to_string(getpid()) + ".jsonl";
  const auto run = [&](Watch& watch, int first, int end) {
    for (int step = first; step < end; ++step) {
      watch.add(step, "a \"loss\"\n", step == 7 ? kInf : step < 10 || step >= 150 ? 2.3 : 0.1);
      watch.add(step, "h", at::arange(4.0) * std::pow(1.2, std::max(step - 139, 0)));
    }
  };
  Watch whole;
  run(whole, 0, 170);
  REQUIRE(whole.events().size() == 3);
  {
    Watch first({"", path});
    run(first, 0, 160);
    first.add(160, "late", kNan);
  }
  Watch second({"", path});
  CHECK_THAT(to_string(second), StartsWith("steps 0 to 160: 3 watched"));
  run(second, 149, 170);
  CHECK(to_string(second) == to_string(whole));
  Watch fresh({"", path});
  run(fresh, 0, 5);
  CHECK_THAT(to_string(fresh), StartsWith("steps 0 to 4: 2 watched, no events"));
  std::filesystem::remove(path);
}

TEST_CASE("a pipe whose reader has gone gives one warning, and the run goes on") {
  const std::string path = "watch-pipe-" + std::to_string(getpid());
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
  const Warnings warnings;
  Watch watch({"", path});
  watch.add(0, "x", 1.5);
  close(reader);
  for (int step = 1; step < 1000; ++step) watch.add(step, "x", 1.5);
  CHECK_THAT(warnings.text,
             StartsWith("lovely::Watch: cannot write to") && ContainsSubstring("Broken pipe"));
  CHECK(warnings.text.rfind("cannot write") < 20);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace lovely::test
