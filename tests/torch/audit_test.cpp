// An Audit on four kinds of model: each bug is named at its line, and no sound habit is.
#include "lovely/audit.hpp"

#include <filesystem>
#include <thread>

#include "lovely/graph.hpp"
#include "lovely/table.hpp"
#include "lovely/watch.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

namespace nn = torch::nn;
using Mistake = AuditFinding::Kind;
using Habits = std::set<std::string>;

/// The line of each marked expression, once it has run.
std::map<std::string, int> audited_lines;
#define AT(name, ...) (audited_lines[name] = __LINE__, __VA_ARGS__)

/// It takes [batch, 8, 4] and gives three logits. `body` is "mlp", "conv", "lstm" or "residual".
struct Learner : nn::Module {
  Learner(std::string kind, Habits given) : body(std::move(kind)), habits(std::move(given)) {
    if (body == "conv") conv = register_module("conv", nn::Conv1d(8, 8, 3));
    if (body == "lstm") lstm = register_module("lstm", nn::LSTM(4, 16));
    if (!conv && !lstm) fc = register_module("fc", nn::Linear(32, 16));
    norm = register_module("norm", nn::BatchNorm1d(16));
    if (!has("unregistered")) register_module("middle", middle);
    if (has("tied")) register_module("again", middle);
    drop = register_module("drop", nn::Dropout(0.1));
    head = register_module("head", nn::Linear(16, 3));
  }

  bool has(const char* habit) const { return habits.count(habit) > 0; }

  at::Tensor forward(const at::Tensor& x) {
    at::Tensor h = conv   ? conv(x).flatten(1)
                   : lstm ? std::get<0>(lstm(x.transpose(0, 1))).mean(0)
                          : fc(x.flatten(1));
    if (has("detach")) h = AT("detach", h.detach());
    if (has("state") || has("kept state")) {
      if (state.defined() && is_training()) h = AT("kept state", h + state * 0.1);
      if (is_training()) state = has("state") ? h.detach() : h;
    }
    h = AT("norm", norm(h)).relu();
    const at::Tensor more = AT("middle", middle(has("tied") ? middle(h).tanh() : h)).tanh();
    h = AT("drop", drop(body == "residual" ? h + more : more));
    if (has("features")) features.push_back(AT("features", h.mean(0)));
    if (has("plain features")) features.push_back(h.detach());
    return head(h);
  }

  std::string body;
  Habits habits;
  at::Tensor state;
  std::vector<at::Tensor> features;
  nn::Conv1d conv{nullptr};
  nn::LSTM lstm{nullptr};
  nn::Linear fc{nullptr};
  nn::BatchNorm1d norm{nullptr};
  nn::Linear middle{16, 16};
  nn::Dropout drop{nullptr};
  nn::Linear head{nullptr};
};

at::Tensor loss_of(const Learner& model, const at::Tensor& out, const at::Tensor& x) {
  const at::Tensor labels = x.sum(1).narrow(1, 0, 3).argmax(1);
  const at::Tensor score = out.narrow(1, 0, 1);
  const at::Tensor target = x.mean({1, 2});
  const at::Tensor truth = target.gt(0).to(at::kFloat);
  if (model.has("mse")) return AT("mse", nn::functional::mse_loss(score, target));
  if (model.has("by hand")) return AT("by hand", (score - target).square().mean());
  if (model.has("softmax")) return AT("softmax", torch::cross_entropy_loss(out.softmax(1), labels));
  if (model.has("nll")) return AT("nll", torch::nll_loss(out / 2, labels));
  if (model.has("clamped"))
    return AT("clamped", torch::cross_entropy_loss(out.softmax(1).clamp(1e-7, 1), labels));
  if (model.has("sigmoid"))
    return AT("sigmoid", torch::binary_cross_entropy_with_logits(score.sigmoid().flatten(), truth));
  at::Tensor loss = model.has("log_softmax") ? torch::nll_loss(out.log_softmax(1), labels)
                                             : torch::cross_entropy_loss(out, labels);
  if (model.has("pairs")) loss = loss + (score - score.flatten()).square().mean() * 1e-3;
  if (model.has("target")) loss = loss + torch::mse_loss(out, out.detach().roll(1, 0)) * 1e-3;
  return loss;
}

AuditReport audit_of(const std::string& body, const Habits& habits, uint64_t seed = 0,
                     const AuditOptions& options = {}, int steps = 10, Watch* watch = nullptr) {
  torch::manual_seed(seed);
  const auto model = std::make_shared<Learner>(body, habits);
  const auto has = [&](const char* habit) { return model->has(habit); };
  std::vector<at::Tensor> parameters = model->parameters();
  if (has("left out")) parameters = model->head->parameters();
  if (has("replaced")) model->head = model->replace_module("head", nn::Linear(16, 3));
  if (has("frozen")) {
    for (const at::Tensor& parameter : model->children()[0]->parameters())
      parameter.requires_grad_(false);
  }
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  if (seed % 2 == 0) optimizer = std::make_unique<torch::optim::AdamW>(parameters, 1e-2);
  if (seed % 2 == 1)
    optimizer = std::make_unique<torch::optim::SGD>(parameters,
                                                    torch::optim::SGDOptions(0.05).momentum(0.9));
  if (has("eval")) model->eval();
  if (has("frozen norm")) model->norm->eval();
  at::Tensor total = at::zeros({});
  std::vector<at::Tensor> losses;

  const Audit audit(model, optimizer, options);
  for (int step = 0; step < steps; ++step) {
    if (!has("no zero_grad")) optimizer->zero_grad(!has("zeros"));
    at::Tensor loss;
    for (int part = 0; part < (has("accumulate") ? 3 : 1); ++part) {
      if (has("clear each")) optimizer->zero_grad();
      const at::Tensor x = torch::randn({32, 8, 4});
      loss = AT("loss", loss_of(*model, model->forward(x), x));
      if (!has("no backward"))
        AT("backward", (has("scale") ? loss * 1024 : loss).backward({}, has("kept state")));
    }
    for (const at::Tensor& parameter : has("scale") ? parameters : std::vector<at::Tensor>()) {
      if (parameter.grad().defined()) parameter.grad().div_(1024);
    }
    if (has("clip")) nn::utils::clip_grad_norm_(parameters, 1);
    if (watch != nullptr) watch->add(step, model), watch->add(step, "loss", loss);
    if (has("cleared early")) optimizer->zero_grad();
    if (has("clear one")) model->middle->zero_grad();
    if (!has("no step")) AT("step", optimizer->step());
    if (has("two steps")) AT("second step", optimizer->step());
    if (has("clamp")) parameters[0].data().clamp_(-5, 5);
    if (has("list")) losses.push_back(loss);
    total = AT("sum", total + (has("sum") ? loss : loss.detach()));
    if ((has("validate") || has("no eval")) && step % 7 == 6) {
      const torch::AutoGradMode mode(has("with graph"));
      if (has("validate")) model->eval();
      for (int batch = 0; batch < 2; ++batch)
        model->forward(torch::randn({32, 8, 4})).argmax(1).sum().item<double>();
      if (!has("no train")) model->train();
      if (has("frozen norm")) model->norm->eval();
    }
  }
  AuditReport report = audit.report();
  UNSCOPED_INFO(report);
  return report;
}

const std::vector<std::string> kBodies{"mlp", "conv", "lstm", "residual"};

TEST_CASE("Each planted bug is named at its line, in four kinds of model") {
  const Warnings of_libtorch;
  const std::vector<std::tuple<Habits, Mistake, std::string>> bugs{
      {{"unregistered"}, Mistake::Unregistered, "middle"},
      {{"left out"}, Mistake::NotInOptimizer, ""},
      {{"no zero_grad"}, Mistake::GradientsCarryOver, "step"},
      {{"two steps"}, Mistake::StepWithoutBackward, "second step"},
      {{"no backward"}, Mistake::StepWithoutBackward, ""},
      {{"no step"}, Mistake::BackwardWithoutStep, "backward"},
      {{"cleared early"}, Mistake::BackwardWithoutStep, "backward"},
      {{"detach"}, Mistake::NoGradient, "detach"},
      {{"eval"}, Mistake::TrainsInEvalMode, ""},
      {{"validate", "no train"}, Mistake::TrainsInEvalMode, ""},
      {{"accumulate", "clear each"}, Mistake::BackwardWithoutStep, "backward"},
      {{"clear one"}, Mistake::BackwardWithoutStep, "backward"},
      {{"clamped"}, Mistake::WrongLossInput, "clamped"},
      {{"no eval"}, Mistake::EvaluatesInTrainingMode, "norm"},
      {{"no eval", "frozen norm"}, Mistake::EvaluatesInTrainingMode, "drop"},
      {{"mse"}, Mistake::LossBroadcasts, "mse"},
      {{"by hand"}, Mistake::LossBroadcasts, "by hand"},
      {{"softmax"}, Mistake::WrongLossInput, "softmax"},
      {{"nll"}, Mistake::WrongLossInput, "nll"},
      {{"sigmoid"}, Mistake::WrongLossInput, "sigmoid"},
      {{"sum"}, Mistake::GraphKept, "sum"},
      {{"list"}, Mistake::GraphKept, ""},
      {{"features"}, Mistake::GraphKept, "features"}};
  uint64_t seed = 0;
  for (const std::string& body : kBodies) {
    for (const auto& [habits, kind, mark] : bugs) {
      CAPTURE(body, *habits.begin(), seed);
      const AuditReport report = audit_of(body, habits, seed);
      REQUIRE(report.findings.size() == 1);
      const AuditFinding& finding = report.findings[0];
      CHECK((!report && finding.kind == kind && !finding.advice.empty()));
      CHECK_THAT(finding.site.file, EndsWith("audit_test.cpp"));
      CHECK((mark.empty() || std::abs(finding.site.line - audited_lines.at(mark)) <= 1));
    }
    const AuditReport replaced = audit_of(body, {"replaced"}, seed);
    REQUIRE(replaced.findings.size() == 2);
    CHECK(replaced.findings[0].names == std::vector<std::string>{"head.weight", "head.bias"});
    CHECK((replaced.findings[1].kind == Mistake::NotInModel &&
           replaced.findings[1].site.line == audited_lines["step"]));
    const AuditReport kept = audit_of(body, {"kept state"}, 1);
    CHECK((kept.findings.at(0).kind == Mistake::GraphKept &&
           kept.findings[0].site.line == audited_lines["kept state"]));
    AuditOptions awake;
    awake.steps.reset();
    CHECK(audit_of(body, {"no eval", "with graph"}, seed++, awake).findings.at(0).kind ==
          Mistake::EvaluatesInTrainingMode);
  }
}

TEST_CASE("An optimizer that is written with set_data is audited like any other") {
  for (const bool with_graph : {false, true}) {
    for (const bool clears : {true, false}) {
      Learner model("mlp", {});
      const Audit audit(model, model.parameters());
      for (int step = 0; step < 8; ++step) {
        if (clears) model.zero_grad();
        const at::Tensor x = torch::randn({32, 8, 4});
        loss_of(model, model.forward(x), x).backward();
        const torch::AutoGradMode mode(with_graph);
        for (const at::Tensor& p : model.parameters()) p.set_data(p - 0.1 * p.grad());
      }
      const AuditReport report = audit.report();
      CAPTURE(with_graph, report);
      CHECK(static_cast<bool>(report) == clears);
      REQUIRE(report.findings.size() == (clears ? 0 : 1));
      CHECK((clears || report.findings[0].kind == Mistake::GradientsCarryOver));
    }
  }
}

TEST_CASE("Sound habits raise no finding and no event, over 20 seeds") {
  const std::vector<std::string> all{"accumulate", "clip",        "frozen",        "frozen norm",
                                     "target",     "validate",    "with graph",    "tied",
                                     "state",      "scale",       "zeros",         "clamp",
                                     "pairs",      "log_softmax", "plain features"};
  Random random(26);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    for (const std::string& body : kBodies) {
      Habits habits;
      for (size_t i = 0; i < all.size(); ++i) {
        if (seed < all.size() ? i == seed : pick(random, 2) == 0) habits.insert(all[i]);
      }
      AuditOptions options;
      if (seed % 3 == 0) options.steps.reset();
      Watch watch;
      const AuditReport report =
          audit_of(body, habits, seed, options, seed % 10 == 0 ? 320 : 25, &watch);
      CAPTURE(seed, body, habits, report, watch);
      REQUIRE((report && watch.events().empty()));
    }
  }
}

AuditReport audit_of_gan(const std::string& habit, uint64_t seed, Watch& watch) {
  torch::manual_seed(seed);
  nn::Sequential maker(nn::Linear(4, 16), nn::BatchNorm1d(16), nn::ReLU(), nn::Linear(16, 2));
  nn::Sequential critic(nn::Linear(2, 16), nn::LeakyReLU(), nn::Dropout(0.1), nn::Linear(16, 1));
  torch::optim::Adam makers(maker->parameters(), 2e-3);
  torch::optim::Adam critics(critic->parameters(), 2e-3);
  const auto verdict = [&](const at::Tensor& x, double truth) {
    return torch::binary_cross_entropy_with_logits(critic->forward(x), at::full({32, 1}, truth));
  };
  const Audit audit(std::tie(maker, critic), std::tie(makers, critics));
  for (int step = 0; step < (seed == 0 ? 400 : 40); ++step) {
    at::Tensor fake;
    {
      const torch::AutoGradMode mode(habit != "no grad");
      fake = maker->forward(torch::randn({32, 4}));
    }
    if (habit != "no zero_grad" && habit != "leak") critics.zero_grad();
    const at::Tensor real = (torch::randn({32, 2}) + 2).requires_grad_(habit == "penalty");
    at::Tensor loss = verdict(real, 1) + verdict(fake.detach(), 0);
    if (habit == "penalty")
      loss = loss + torch::autograd::grad({critic->forward(real).sum()}, {real}, {}, true, true)[0]
                        .square()
                        .mean();
    loss.backward();
    watch.add(step, "critic", critic), watch.add(step, "critic_loss", loss);
    critics.step();
    if (habit == "leak") critics.zero_grad();
    if (habit == "five" && step % 5 != 4) continue;
    makers.zero_grad();
    if (habit == "no grad") fake = maker->forward(torch::randn({32, 4}));
    loss = verdict(habit == "detach" ? AT("fake", fake.detach()) : fake, 1);
    loss.backward();
    watch.add(step, "maker", maker), watch.add(step, "maker_loss", loss);
    if (habit != "no step") makers.step();
  }
  return audit.report();
}

TEST_CASE("An audit takes the two models and optimizers of a GAN") {
  const std::vector<std::string> sound{"", "no grad", "five", "penalty"};
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Watch watch;
    const AuditReport report = audit_of_gan(sound[seed % 4], seed, watch);
    CAPTURE(seed, report, watch);
    CHECK((report && watch.events().empty()));
  }
  for (const auto& [bug, kind] :
       std::map<std::string, Mistake>{{"no zero_grad", Mistake::GradientsCarryOver},
                                      {"leak", Mistake::GradientsCarryOver},
                                      {"no step", Mistake::BackwardWithoutStep},
                                      {"detach", Mistake::NoGradient}}) {
    Watch watch;
    const AuditReport report = audit_of_gan(bug, 1, watch);
    CAPTURE(report);
    REQUIRE(report.findings.size() == 1);
    CHECK(report.findings[0].kind == kind);
  }
}

TEST_CASE(
    "An audit follows sparse gradients, a line search, learned inputs and one loop for both "
    "phases") {
  const auto kinds = [](const Audit& audit) {
    const AuditReport report = audit.report();
    UNSCOPED_INFO(report);
    REQUIRE(report.unchecked.empty());
    std::vector<Mistake> found;
    for (const AuditFinding& finding : report.findings) found.push_back(finding.kind);
    return found;
  };
  for (const bool clears : {true, false}) {
    nn::Embedding table(nn::EmbeddingOptions(9, 4).sparse(true));
    torch::optim::SGD sgd(table->parameters(), 0.1);
    const Audit audit(table, sgd);
    for (int step = 0; step < 3; ++step) {
      if (clears) sgd.zero_grad();
      table(at::arange(4)).square().sum().backward();
      sgd.step();
    }
    CHECK((kinds(audit) ==
           (clears ? std::vector<Mistake>() : std::vector{Mistake::GradientsCarryOver})));
  }
  nn::Sequential model(nn::Linear(2, 2), nn::Tanh(), nn::Dropout(0.0), nn::Linear(2, 1));
  const at::Tensor x = at::arange(8.0).view({4, 2});
  {
    torch::optim::LBFGS lbfgs(model->parameters(),
                              torch::optim::LBFGSOptions().line_search_fn("strong_wolfe"));
    const Audit audit(model, lbfgs);
    lbfgs.step([&] {
      lbfgs.zero_grad();
      at::Tensor loss = (model->forward(x) - 3).square().mean();
      loss.backward();
      return loss;
    });
    CHECK(kinds(audit).empty());
  }
  model->at<nn::DropoutImpl>(2).options.p(0.5);
  const at::Tensor queries = at::ones({4, 2}).requires_grad_();
  torch::optim::SGD sgd(model->parameters(), 0.01);
  const Audit audit(model, sgd);
  for (int step = 0; step < 24; ++step) {
    const torch::AutoGradMode mode(step < 12);
    sgd.zero_grad();
    const at::Tensor loss = model->forward(queries).sum();
    if (step < 12) loss.backward(), sgd.step();
  }
  CHECK((kinds(audit) == std::vector{Mistake::Unregistered, Mistake::EvaluatesInTrainingMode}));
}

TEST_CASE("An audit says what it could not check, rests, and can excuse a finding") {
  CHECK(to_string(audit_of("mlp", {}, 0, {}, 0)) ==
        "no findings in 0 steps, but not all was checked\nnot checked: everything (the model has "
        "not run with gradients)");
  CHECK((!audit_of("mlp", {}, 0, {}, 1) && audit_of("mlp", {}, 0, {}, 2)));
  CHECK((audit_of("mlp", {}, 0, {}, 30).steps == 5 &&
         audit_of("mlp", {}, 0, {std::nullopt}, 30).steps == 30));
  const AuditReport excused = audit_of("mlp", {"softmax"}, 0, {5, {Mistake::WrongLossInput}});
  CHECK((excused && to_string(excused) == "no findings in 5 steps, and 1 excused"));
  CHECK((audit_of("mlp", {"detach"}, 0, {5, {}, {"fc"}}) &&
         !audit_of("mlp", {"detach"}, 0, {5, {}, {"f"}})));
  CHECK_THAT(to_json(audit_of("mlp", {"detach"})),
             StartsWith(R"({"version":1,"is_clean":false,"findings":[{"kind":"no_gradient",)"));
  CHECK(error_of([] { audit_of("mlp", {}, 0, {1}); }) ==
        "lovely::Audit: steps must be at least 2, but got 1");

  nn::Sequential model(nn::Linear(2, 2), nn::Dropout());
  torch::optim::SGD sgd(model->parameters(), 0.1);
  const Audit audit(model, sgd, {5, {}, {"sampling"}});
  for (int step = 0; step < 3; ++step) {
    sgd.zero_grad();
    model->forward(at::ones({2})).sum().backward();
    sgd.step();
    RECORD_USER_SCOPE("sampling");
    const torch::NoGradGuard no_grad;
    model->forward(at::ones({2}));
  }
  CHECK((audit.report() && audit.report().excused == 1));
}

TEST_CASE("A table has the model's mode, and a graph its shapes and the names of its leaves") {
  Learner model("mlp", {});
  CHECK_THAT(to_string(table(model)), ContainsSubstring("\nmode: training\n"));
  model.eval();
  model.drop->train();
  CHECK_THAT(to_string(table(model)), ContainsSubstring("\nmode: eval, but for drop\n"));
  CHECK(!table(model.parameters()).is_training);
  CHECK_THAT(
      to_string(graph(model.head(at::ones({5, 16})).relu().sum(), model)),
      ContainsSubstring("ReluBackward0 [5, 3]\n") && ContainsSubstring("─head.bias tensor[3] "));
}

#undef AT

}  // namespace
}  // namespace lovely::test
