#include "lovely/layers.hpp"

#include <thread>

#include "lovely/watch.hpp"
#include "support/blocks.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

namespace nn = torch::nn;

std::string row_names(const LayerReport& report) {
  std::string names;
  for (const LayerReport::Row& row : report.rows) names += (names.empty() ? "" : " ") + row.name;
  return names;
}

const LayerReport::Row& layer_named(const LayerReport& report, const std::string& name) {
  const auto row = std::find_if(report.rows.begin(), report.rows.end(),
                                [&](const LayerReport::Row& each) { return each.name == name; });
  REQUIRE(row != report.rows.end());
  return *row;
}

bool is_summary_of(const std::optional<Summary>& summary, const at::Tensor& t) {
  return summary && summary->shape == t.sizes().vec() &&
         std::abs(summary->stats->mean().value() - t.mean().item<double>()) < 1e-5 &&
         std::abs(summary->stats->stddev().value() - t.std().item<double>()) < 1e-5;
}

nn::Sequential small_mlp() {
  return nn::Sequential(
      {{"fc1", nn::Linear(4, 16)}, {"act", nn::ReLU()}, {"fc2", nn::Linear(16, 2)}});
}

TEST_CASE("A row has the output and the gradient of each module, and of what lies between") {
  torch::manual_seed(0);
  nn::Sequential model = small_mlp();
  const at::Tensor x = at::randn({3, 5, 4});
  const at::Tensor first = model->at<nn::LinearImpl>(0).forward(x);
  const at::Tensor active = first.relu();
  const at::Tensor result = model->at<nn::LinearImpl>(2).forward(active);
  const auto gradients = torch::autograd::grad({result.sin().sum()}, {first, active, result});

  const LayerTracer tracer(model);
  // In place, on what LibTorch returns as a view.
  const at::Tensor h = model->at<nn::LinearImpl>(0).forward(x).relu_();
  const at::Tensor loss = model->at<nn::LinearImpl>(2).forward(h).sin().sum();
  CHECK(!tracer.report().has_gradients);
  loss.backward();
  const LayerReport report = tracer.report();
  CHECK(row_names(report) == "fc1 fc1:relu_ fc2 fc2:sum");
  CHECK((is_summary_of(report.rows[0].output, first) &&
         is_summary_of(report.rows[0].grad, gradients[0])));
  CHECK((is_summary_of(report.rows[1].output, active) &&
         is_summary_of(report.rows[1].grad, gradients[1])));
  CHECK((is_summary_of(report.rows[2].output, result) &&
         is_summary_of(report.rows[2].grad, gradients[2])));
  CHECK(report.rows[3].operators == std::vector<std::string>{"aten::sin", "aten::sum"});
  CHECK((report.rows[0].parameters == 80 && report.rows[1].parameters == 0 &&
         report.rows[0].seconds > 0));
  CHECK((h.use_count() == 1 && loss.use_count() == 1 && loss.storage().use_count() == 1));
  CHECK(fmt::format("{}", report) == to_string(report));
  CHECK_THAT(to_json(report),
             StartsWith(R"({"version":1,"rows":[{"name":"fc1","site":{"module":"fc1","file":")"));

  const LayerTracer every(model, {true});
  model->forward(x).flatten();
  CHECK(every.report().rows.size() > 4);
  CHECK(every.report().rows.back().name == "fc2:flatten");
}

TEST_CASE("The report is of the latest pass, in a loop of any kind") {
  nn::Sequential model = small_mlp();
  torch::optim::Adam adam(model->parameters());
  const at::Tensor average = at::zeros({16, 4});
  const LayerTracer tracer(model);
  for (int step = 1; step <= 3; ++step) {
    adam.zero_grad();
    const at::Tensor loss = model->forward(at::randn({step, 4})).sum();
    loss.backward();
    nn::utils::clip_grad_norm_(model->parameters(), 1);
    adam.step();
    {
      const c10::NoGradGuard no_grad;
      average.lerp_(model->parameters()[0], 0.1);
      (model->parameters()[0] - average).norm().item<double>();
    }
    at::randn({9, 4});
    const LayerReport report = tracer.report();
    CHECK(row_names(report) == "randn fc1 fc1:relu fc2 fc2:sum");
    CHECK((report.pass == step && report.rows[1].output.shape[0] == step && report.rows[1].grad));
  }
  for (const bool has_graph : {false, true}) {
    const c10::AutoGradMode mode(has_graph);
    for (int batch = 5; batch < 30; ++batch) model->forward(at::randn({batch, 4}));
    const LayerReport report = tracer.report();
    CHECK(row_names(report) == "randn fc1 fc1:relu fc2");
    CHECK((report.rows[1].output.shape[0] == 29 && !report.has_gradients));
  }
}

TEST_CASE("A module that runs several times in one pass has a row for each") {
  nn::Embedding table(9, 4);
  nn::GRUCell cell(4, 4);
  nn::Linear head(4, 4);
  const nn::ModuleList model(table, cell, head);
  const at::Tensor tokens = at::randint(9, {3, 2}, at::kLong);
  const at::Tensor start = at::zeros({2, 4});
  for (const bool has_graph : {false, true}) {
    const c10::AutoGradMode mode(has_graph);
    const LayerTracer tracer(model);
    for (int round = 0; round < 3; ++round) {
      at::Tensor h = start;
      for (const at::Tensor& token : tokens.unbind()) h = cell(table(token), h);
      head(h);
      CHECK(row_names(tracer.report()) == "0 1 0#2 1#2 0#3 1#3 2");
    }
  }
  const LayerTracer tracer(head);
  const at::Tensor once = head(start).tanh();
  head(once);
  CHECK(row_names(tracer.report()) == "(model) (model):tanh (model)#2");
  // Two passes that one backward pass runs through are shown together.
  const at::Tensor left = head(start);
  (left * head(start)).sum().backward();
  CHECK(row_names(tracer.report()) == "(model) (model)#2 (model):sum");
}

TEST_CASE("Repeated blocks fold, and troubled rows never do") {
  torch::manual_seed(0);
  const auto text_of = [](Planted planted, LayerOptions options = {}) {
    RootBlocks model(planted);
    const LayerTracer tracer(model, options);
    model.forward(at::randn({4, 8})).square().sum().backward();
    return std::pair(to_string(tracer.report()), fmt::format("blocks.hpp:{} ", model.lines.root));
  };
  const std::string healthy = text_of(Planted::Nothing).first;
  CHECK_THAT(healthy, ContainsSubstring("\nblocks.0.fc ") && ContainsSubstring("\nblocks.19.fc ") &&
                          ContainsSubstring(" rows alike, blocks.1.fc to ") &&
                          !ContainsSubstring("\nblocks.9.fc "));
  CHECK_THAT(text_of(Planted::Nothing, {false, false}).first, !ContainsSubstring("alike"));
  for (const Planted planted : {Planted::Forward, Planted::Backward}) {
    const auto [text, root] = text_of(planted);
    CAPTURE(text);
    // The operator that has made the NaN has a row of its own.
    const size_t row = text.rfind('\n', text.find(root));
    CHECK_THAT(text.substr(row, 40),
               StartsWith("\nafter blocks.13.fc ") && ContainsSubstring(" sqrt "));
    for (int block = 0; block <= 13; ++block)
      CHECK_THAT(text, ContainsSubstring(fmt::format("\nblocks.{}.fc ", block)));
  }
}

TEST_CASE("A report ends with the operator that threw, its site and its inputs") {
  nn::Sequential model({{"fc1", nn::Linear(4, 16)}, {"fc2", nn::Linear(8, 2)}});
  const LayerTracer tracer(model);
  const int line = (error_of([&] { model->forward(at::ones({3, 4})); }), __LINE__);
  const LayerReport report = tracer.report();
  CHECK(row_names(report) == "ones fc1");
  REQUIRE(report.failure);
  CHECK((report.failure->site.module == "fc2" && report.failure->site.line == line));
  CHECK_THAT(to_string(report), ContainsSubstring(" threw, in fc2 at layers_test.cpp:") &&
                                    ContainsSubstring("input  mat1: tensor[3, 16]") &&
                                    ContainsSubstring("input  mat2 (fc2.weight): tensor[8, 2]"));
  error_of([&] { model->forward(at::ones({3, 5})); });
  CHECK((tracer.report().rows.empty() && tracer.report().failure.value().site.module == "fc1"));
  model->at<nn::LinearImpl>(0).forward(at::ones({3, 4}));
  CHECK(!tracer.report().failure);
}

TEST_CASE(
    "A backward pass that fails names the line that saved a tensor, and the one that changed it") {
  nn::Sequential model = small_mlp();
  torch::optim::Adam adam(model->parameters());
  const LayerTracer tracer(model);
  const auto [y, saved] = std::pair(model->forward(at::ones({3, 4})).sigmoid(), __LINE__);
  const int changed = (y.select(0, 1).mul_(2), __LINE__);
  y.add_(1);
  CHECK_THAT(error_of([&, y = y] { y.sum().backward(); }),
             ContainsSubstring("modified by an inplace operation"));
  CHECK_THAT(
      to_string(tracer.report()),
      ContainsSubstring(fmt::format("SigmoidBackward0, the backward of aten::sigmoid, threw, after "
                                    "fc2 at layers_test.cpp:{}\n",
                                    saved)) &&
          EndsWith(fmt::format(
              "its result was changed in place by aten::mul_, after fc2 at layers_test.cpp:{}",
              changed)));

  // An optimizer's step between two backward passes, as in a GAN.
  for (const bool keeps_graph : {true, false}) {
    const at::Tensor loss = model->forward(at::ones({3, 4})).sum();
    loss.backward({}, keeps_graph);
    const int stepped = (adam.step(), __LINE__);
    CHECK(error_of([&] { loss.backward(); }) != "no error");
    const LayerReport::Failure failure = tracer.report().failure.value();
    CHECK((failure.site.module == "fc2" && failure.has_run_before == !keeps_graph));
    CHECK(failure.changes.empty() == !keeps_graph);
    for (const auto& change : failure.changes) CHECK(change.site.line == stepped);
  }
}

TEST_CASE("A graph that was used up is not blamed on the optimizer, however often it is tried") {
  nn::Sequential model = small_mlp();
  torch::optim::Adam adam(model->parameters());
  const LayerTracer tracer(model);
  const at::Tensor loss = model->forward(at::ones({3, 4})).mean() * 2;
  loss.backward();
  adam.step();
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK(error_of([&] { loss.backward(); }) != "no error");
    CHECK(tracer.report().failure.value().has_run_before);
  }
}

TEST_CASE("A layer that takes a tensor of the model as its input has its own row") {
  struct Learned : nn::Module {
    at::Tensor positions = register_buffer("positions", at::arange(3));
    at::Tensor queries = register_parameter("queries", at::ones({3, 4}));
    nn::Embedding place = register_module("place", nn::Embedding(3, 4));
    nn::Linear query = register_module("query", nn::Linear(4, 4));
  } model;
  const LayerTracer tracer(model);
  for (int pass = 1; pass <= 2; ++pass) {
    const at::Tensor places = model.place(model.positions);
    places + model.query(model.queries.expand({2, 3, 4}) * 2);
    CHECK(row_names(tracer.report()) == "place query query:add");
    CHECK(tracer.report().pass == pass);
  }
}

struct ProjectedCube : torch::autograd::Function<ProjectedCube> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& weight) {
    context->save_for_backward({x});
    return x.matmul(weight.t()).pow(3);
  }
  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& /*gradients*/) {
    return {at::ones_like(context->get_saved_variables()[0]), at::Tensor()};
  }
};

TEST_CASE("A custom function's result has its gradient, and a change to what it saved is found") {
  nn::Sequential model = small_mlp();
  const LayerTracer tracer(model);
  const at::Tensor x = at::ones({3, 4}).requires_grad_();
  const at::Tensor weight = model->parameters()[0];
  const at::Tensor cube = ProjectedCube::apply(x, weight);
  model->at<nn::LinearImpl>(2).forward(cube).sum().backward();
  const LayerReport report = tracer.report();
  CHECK((!layer_named(report, "fc1").grad && layer_named(report, "fc1").is_grad_hidden));
  CHECK(is_summary_of(layer_named(report, "fc1:pow").grad,
                      model->parameters()[2].sum(0).expand({3, 16})));

  const at::Tensor saved = x * 2;
  const at::Tensor loss = ProjectedCube::apply(saved, weight).sum();
  const int changed = (saved.add_(1), __LINE__);
  CHECK(error_of([&] { loss.backward(); }) != "no error");
  const LayerReport::Failure failure = tracer.report().failure.value();
  CHECK_THAT(failure.op, ContainsSubstring("ProjectedCube") && !ContainsSubstring("CppNode"));
  CHECK((failure.changes.size() == 1 && failure.changes.at(0).site.line == changed));
}

TEST_CASE("Work on gradients is no pass, and a pass on an input made from a gradient is one") {
  struct Scaled : nn::Module {
    at::Tensor forward(const at::Tensor& x) { return fc(x * scale); }
    at::Tensor scale = register_parameter("scale", at::ones({4}));
    nn::Linear fc = register_module("fc", nn::Linear(4, 2));
  } model;
  const at::Tensor x = at::ones({3, 4}).requires_grad_();
  const LayerTracer tracer(model);
  const at::Tensor result = model.forward(x);
  result.sum().backward();
  const c10::NoGradGuard no_grad;
  result.argmax(1);
  model.scale.dot(model.scale.grad());
  CHECK(row_names(tracer.report()) == "(model) fc fc:sum argmax");
  model.forward(x + x.grad().sign());
  CHECK((row_names(tracer.report()) == "(model) fc" && tracer.report().pass == 2));
}

TEST_CASE("Passes through different heads stay apart") {
  nn::Linear trunk(4, 4);
  nn::Linear left(4, 2);
  nn::Linear right(4, 3);
  const at::Tensor x = at::ones({3, 4});
  const LayerTracer tracer(nn::ModuleList(trunk, left, right));
  const c10::NoGradGuard no_grad;
  left(trunk(x)).sum() + right(trunk(x)).sum();
  CHECK_THAT(row_names(tracer.report()), !ContainsSubstring("0#2"));
}

TEST_CASE("An empty run, another model and a model that cannot be walked each say so") {
  struct Unregistered : nn::Module {
    nn::Linear fc{2, 2};
  } hidden;
  nn::Sequential model = small_mlp();
  LayerTracer tracer(model);
  const LayerTracer blind(hidden);
  CHECK(to_string(tracer.report()) == "no operator has run since the tracer was made or reset");
  hidden.fc(at::ones({2}));
  CHECK_THAT(to_string(tracer.report()),
             StartsWith("no operator has combined a tensor of the model"));
  CHECK_THAT(to_string(blind.report()), StartsWith("the model has no tensor that lovely can find"));
  CHECK(!blind.report().rows.empty());
  model->forward(at::ones({4}));
  CHECK(tracer.report().problem.empty());
  tracer.reset();
  CHECK(tracer.report().rows.empty());
  CHECK(error_of([] { const LayerTracer null(nn::Linear{nullptr}); }) ==
        "lovely::LayerTracer: the module must exist, but got null");
}

TEST_CASE("A DataLoader's worker adds no rows, and a pass on another thread or device does") {
  nn::Sequential model = small_mlp();
  const at::Tensor x = at::ones({3, 4});
  const LayerTracer tracer(model);
  const at::Tensor h = model->at<nn::LinearImpl>(0).forward(x);
  std::thread([] { at::rand({5}).log(); }).join();
  std::thread([&] { model->at<nn::LinearImpl>(2).forward(h); }).join();
  CHECK(row_names(tracer.report()) == "fc1 fc2");

  const std::map<std::string, at::Tensor> weights{
      {"scale.weight", on_fake_device(at::ones({3})).requires_grad_()}};
  const at::Tensor there = on_fake_device(at::arange(3.0));
  const LayerTracer device(weights);
  (there * weights.at("scale.weight")).exp().sum().backward();
  CHECK(is_summary_of(layer_named(device.report(), "scale").grad, at::arange(3.0).exp()));
}

TEST_CASE("A Watch gets every activation by name, and the tracer starts the next step") {
  torch::manual_seed(0);
  nn::Sequential model = small_mlp();
  Watch watch;
  const LayerTracer tracer(model);
  for (int step = 0; step < 30; ++step) {
    if (step == 10) model->parameters()[1].detach().fill_(-9);
    if (step == 29) model->parameters()[3].detach().fill_(kNan);
    model->forward(at::randn({64, 4})).sum().backward();
    watch.add(step, tracer);
    CHECK(tracer.report().rows.empty());
  }
  std::string events;
  for (const WatchEvent& event : watch.events())
    events += fmt::format("{} {}: {}\n", event.step, event.name, event.message);
  CHECK_THAT(events, ContainsSubstring("10 fc1:relu: 16 of 16 units are dead\n") &&
                         ContainsSubstring("29 fc2: NaN in 128 of 128 values\n"));
  watch.add(30, tracer);
  CHECK_THAT(to_string(watch), ContainsSubstring("no operator has run"));
}

}  // namespace
}  // namespace lovely::test
