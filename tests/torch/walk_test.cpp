// What compare and table find in a value, and what they say of the rest.
#include <torch/csrc/jit/api/module.h>
#include <torch/script.h>

#include <map>
#include <optional>
#include <unordered_map>
#include <variant>

#include "lovely/table.hpp"
#include "support/tensors.hpp"

namespace lovely::test {

struct Cached : torch::nn::Module {
  at::Tensor weight = register_parameter("weight", at::ones({1}));
  at::Tensor cache = at::ones({1});
};

struct Slot {
  int id;
  bool operator==(const Slot& other) const { return id == other.id; }
};

}  // namespace lovely::test

template <>
struct lovely::Members<lovely::test::Cached> {
  static constexpr auto list = std::tuple{std::pair{"weight", &test::Cached::weight},
                                          std::pair{"cache", &test::Cached::cache}};
};

template <>
struct std::hash<lovely::test::Slot> {
  size_t operator()(const lovely::test::Slot& slot) const { return static_cast<size_t>(slot.id); }
};

namespace lovely::test {
namespace {

struct Unlisted {
  at::Tensor hidden;
};

enum class Split { Train, Test };

struct Cell {
  int row;
  bool operator==(const Cell& other) const { return row == other.row; }
  bool operator<(const Cell& other) const { return row < other.row; }
  size_t operator()(const Cell& cell) const { return static_cast<size_t>(cell.row); }
};

std::vector<std::string> names_in(const Table& result) {
  std::vector<std::string> names;
  for (const Table::Row& row : result.rows) names.push_back(row.name);
  return names;
}

void take_steps(torch::optim::Optimizer& optimizer, int steps = 2) {
  const auto loss = [&] {
    optimizer.zero_grad();
    at::Tensor total = at::zeros({});
    for (const at::Tensor& parameter : optimizer.param_groups()[0].params())
      total = total + parameter.sin().sum();
    total.backward();
    return total;
  };
  for (int step = 0; step < steps; ++step) optimizer.step(loss);
}

torch::jit::Module scaling_script(double factor) {
  torch::jit::Module module("Scale");
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_parameter("weight", at::full({3}, factor), false);
  module.define("def forward(self, x):\n  return x * self.weight\n");
  return module;
}

TEST_CASE("Modules are found at any depth of a container") {
  using torch::nn::Linear;
  const ContainerComparison shapes = compare(std::vector{Linear(2, 2)}, std::vector{Linear(5, 7)});
  CHECK(!shapes);
  CHECK(shapes.differing.at(0).problem == "the shape is [2, 2], not [7, 5]");
  CHECK(shapes.differing.at(0).name == "0.weight");

  Linear layer(2, 2);
  const std::tuple nest{std::map<std::string, Linear>{{"head", layer}, {"none", nullptr}},
                        std::vector<torch::nn::Module*>{layer.get()}, torch::nn::AnyModule(layer),
                        std::optional(layer.ptr())};
  CHECK(names_in(table(nest, {"bias"})) ==
        std::vector<std::string>{"0.head.bias", "1.0.bias", "2.bias", "3.bias"});
  CHECK(compare(nest, nest).compared == 8);
  CHECK(collect_devices(layer) == std::unordered_set<c10::Device>{at::kCPU});
  CHECK(collect_floating_point_dtypes(nest) == std::unordered_set{at::kFloat});
  CHECK(error_of([] { (void)table(Linear(nullptr)); }) ==
        "lovely::table: the module must exist, but got null");
}

TEST_CASE("A comparison of no tensors is not close, unless both sides are empty") {
  const std::vector<Unlisted> batches{{at::ones({1})}};
  const ContainerComparison blind = compare(batches, batches);
  CHECK(!blind);
  CHECK(to_string(blind) ==
        "not compared: 0 (cannot look into lovely::test::(anonymous namespace)::Unlisted)\n"
        "unchecked, unless named in Tolerance::ignore: 0\n"
        "not close: no tensor was compared, 0 missing, 0 extra, 1 not compared");
  CHECK_THAT(to_json(blind),
             ContainsSubstring(R"("not_compared":[{"name":"0","reason":"cannot look)") &&
                 EndsWith(R"("problem":"no tensor was compared"})"));
  CHECK(!IsCloseTo(batches).match(batches));
  CHECK_THAT(to_string(table(batches)), StartsWith("not shown: 0 (cannot look into"));
  CHECK(!compare(std::tuple{1, 2.0}, std::tuple{1, 3.0}));
  CHECK(!compare(std::vector{at::Tensor()}, std::vector{at::Tensor()}));
  CHECK(compare(std::vector<at::Tensor>(), std::map<int, Unlisted>()));
  CHECK(compare(torch::nn::ReLU(), torch::nn::ReLU()));

  const std::tuple mixed{at::ones({1}),
                         std::string("name"),
                         3,
                         at::Tensor(),
                         &batches,
                         c10::IValue(c10::Storage(at::ones({1}).storage()))};
  const ContainerComparison partial = compare(mixed, mixed);
  CHECK((!partial && partial.compared == 1 &&
         partial.unchecked == std::vector<std::string>{"4", "5"}));
  CHECK_THAT(to_string(partial), ContainsSubstring("3 (both are undefined)") &&
                                     ContainsSubstring("5 (cannot look into Storage)") &&
                                     EndsWith("0 extra, 3 not compared"));
}

TEST_CASE("Maps match by key, whatever its type") {
  const at::Tensor a = at::zeros({1});
  const at::Tensor b = at::ones({1});
  const auto check_keys = [&](auto first, auto second, auto third) {
    using Map = std::map<decltype(first), at::Tensor>;
    CHECK(compare(Map{{first, a}, {second, b}}, Map{{second, b}, {first, a}}));
    CHECK(!compare(Map{{first, a}, {second, b}}, Map{{first, b}, {second, a}}));
    const ContainerComparison other =
        compare(Map{{first, a}, {second, b}}, Map{{first, a}, {third, b}});
    CHECK((other.compared == 1 && other.missing.size() == 1 && other.extra.size() == 1));
  };
  check_keys(at::kByte, at::kHalf, at::kFloat);
  check_keys(0.1, 0.3, 0.1 + 0.2);
  check_keys(std::pair(1, 2), std::pair(1, 23), std::pair(12, 3));
  using Names = std::pair<std::string, std::string>;
  check_keys(Names("", ""), Names("a, b", "c"), Names("a", "b, c"));
  check_keys(Cell{1}, Cell{2}, Cell{3});
  CHECK(!compare(std::map<Split, at::Tensor>{{Split::Train, a}},
                 std::map<Split, at::Tensor>{{Split::Test, a}}));

  std::unordered_map<Cell, at::Tensor, Cell> rising;
  std::unordered_map<Cell, at::Tensor, Cell> falling;
  for (int row = 0; row < 50; ++row) {
    rising[{row}] = a + row;
    falling[{49 - row}] = a + 49 - row;
  }
  CHECK(compare(rising, falling));
  CHECK(compare(std::map<Cell, at::Tensor>(rising.begin(), rising.end()), falling));
}

TEST_CASE("Optimizers give their parameters and their state") {
  namespace optim = torch::optim;
  const auto parameters = [] { return std::vector{at::ones({3}).requires_grad_()}; };
  const auto state_names = [](auto&& optimizer) {
    take_steps(optimizer);
    std::string names;
    for (const std::string& name : names_in(table(optimizer, {"state.0."})))
      names += name.substr(8) + ' ';
    return names;
  };
  CHECK(state_names(optim::Adam(parameters())) == "exp_avg exp_avg_sq ");
  CHECK(state_names(optim::AdamW(parameters(), optim::AdamWOptions().amsgrad(true))) ==
        "exp_avg exp_avg_sq max_exp_avg_sq ");
  CHECK(state_names(optim::Adagrad(parameters())) == "sum ");
  CHECK(state_names(optim::SGD(parameters(), optim::SGDOptions(0.1).momentum(0.9))) ==
        "momentum_buffer ");
  CHECK(state_names(
            optim::RMSprop(parameters(), optim::RMSpropOptions().momentum(0.9).centered(true))) ==
        "square_avg momentum_buffer grad_avg ");
  CHECK_THAT(state_names(optim::LBFGS(parameters())),
             StartsWith("d H_diag prev_flat_grad old_dirs.0"));

  const std::vector<at::Tensor> shared = parameters();
  optim::Adam one(shared);
  optim::Adam other(shared);
  take_steps(one, 1);
  take_steps(other, 3);
  CHECK(compare(one, other).differing.at(0).name == "state.0.exp_avg");
  CHECK(compare(one.state(), other.state()).differing.size() == 3);
  CHECK(compare(one.state(), one.state()));

  struct OwnState : optim::OptimizerCloneableParamState<OwnState> {};
  one.state().begin()->second = std::make_unique<OwnState>();
  CHECK_THAT(table(&one).not_shown.at(0).reason, EndsWith("OwnState"));
}

TEST_CASE("TorchScript modules give their attributes and constants") {
  const torch::jit::Module two = torch::jit::freeze(scaling_script(2));
  CHECK(names_in(table(two)) == std::vector<std::string>{"forward.constants.0"});
  CHECK(compare(two, torch::jit::freeze(scaling_script(2))));
  CHECK(compare(two, torch::jit::freeze(scaling_script(3))).differing.size() == 1);
  CHECK(!compare(c10::IValue(two._ivalue()), c10::IValue(two._ivalue())));

  const auto with_table = [](double x) {
    torch::jit::Module inner = scaling_script(1);
    inner.register_attribute("table", c10::TensorType::get(), at::full({2}, x));
    torch::jit::Module outer("Outer");
    outer.register_module("inner", inner);
    return outer;
  };
  CHECK(compare(with_table(1), with_table(2)).differing.at(0).name == "inner.table");
  const ContainerComparison with_dict =
      compare(with_table(1), std::map<std::string, at::Tensor>{{"inner.weight", at::ones({3})}});
  CHECK((with_dict && with_dict.not_compared.at(0).name == "inner.table"));
}

TEST_CASE("TorchScript modules give their packed weights") {
  if (at::globalContext().qEngine() == at::QEngine::NoQEngine)
    SKIP("this LibTorch cannot pack weights");
  const auto packed = [](double weight) {
    torch::jit::Stack stack{at::quantize_per_tensor(at::full({4, 8}, weight), 0.5, 0, at::kQInt8),
                            at::zeros({4})};
    c10::Dispatcher::singleton()
        .findSchemaOrThrow("quantized::linear_prepack", "")
        .callBoxed(stack);
    torch::jit::Module module("Quantized");
    module.register_attribute("packed", stack[0].type(), stack[0]);
    return module;
  };
  CHECK(table(packed(1)).total_elements == 36);
  CHECK(compare(packed(1), packed(1)));
  CHECK(compare(packed(1), packed(2)).differing.at(0).mismatches == 32);
}

/// A random tree. `tensors` gets a handle to every tensor in it, by LibTorch's own accessors.
struct Nest {
  std::vector<Nest> children;
  std::map<Split, std::variant<int, at::Tensor, torch::nn::Sequential>> by_enum;
  std::unordered_map<double, std::optional<at::Tensor>> by_double;
  c10::IValue boxed;
  std::shared_ptr<torch::optim::Optimizer> optimizer;
  std::vector<torch::jit::Module> scripts;
};

Nest random_nest(Random& random, int depth, std::vector<at::Tensor>& tensors) {
  const auto tensor = [&] { return tensors.emplace_back(at::randn({2})); };
  const auto maybe = [&] { return pick(random, 3) == 0; };
  Nest nest;
  for (size_t i = depth > 0 ? pick(random, 3) : 0; i > 0; --i)
    nest.children.push_back(random_nest(random, depth - 1, tensors));
  nest.by_enum[Split::Train] = tensor();
  if (maybe()) {
    const torch::nn::Sequential model(torch::nn::Linear(2, 2), torch::nn::BatchNorm1d(2));
    for (const auto& own : {model->parameters(), model->buffers()})
      tensors.insert(tensors.end(), own.begin(), own.end());
    nest.by_enum[Split::Test] = model;
  }
  while (maybe()) nest.by_double[static_cast<double>(random())] = tensor();
  if (maybe())
    nest.boxed = c10::ivalue::Tuple::create({1, c10::List<at::Tensor>({tensor()}), tensor()});
  if (maybe()) {
    nest.optimizer = std::make_shared<torch::optim::Adam>(std::vector{tensor().requires_grad_()});
    take_steps(*nest.optimizer);
    const auto& state =
        dynamic_cast<torch::optim::AdamParamState&>(*nest.optimizer->state().begin()->second);
    tensors.insert(tensors.end(), {state.exp_avg(), state.exp_avg_sq()});
  }
  if (maybe()) {
    torch::jit::Module& script = nest.scripts.emplace_back("Script");
    script.register_buffer("buffer", tensor());
    script.register_attribute("list", c10::ListType::ofTensors(),
                              c10::List<at::Tensor>({tensor()}));
  }
  return nest;
}

}  // namespace
}  // namespace lovely::test

template <>
struct lovely::Members<lovely::test::Nest> {
  using Nest = test::Nest;
  static constexpr std::tuple list{
      std::pair{"children", &Nest::children},   std::pair{"by_enum", &Nest::by_enum},
      std::pair{"by_double", &Nest::by_double}, std::pair{"boxed", &Nest::boxed},
      std::pair{"optimizer", &Nest::optimizer}, std::pair{"scripts", &Nest::scripts}};
};

namespace lovely::test {
namespace {

TEST_CASE("Changing any one tensor of a random nest makes compare fail") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    const auto build = [&](std::vector<at::Tensor>& tensors) {
      Random random(seed);
      at::manual_seed(seed);
      return random_nest(random, 3, tensors);
    };
    std::vector<at::Tensor> tensors;
    std::vector<at::Tensor> twins;
    const Nest nest = build(tensors);
    const Nest twin = build(twins);
    const ContainerComparison same = compare(nest, twin);
    REQUIRE((same && same.not_compared.empty() &&
             same.compared == static_cast<int64_t>(tensors.size())));
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].detach().view(-1)[0] += 1;
      const ContainerComparison changed = compare(nest, twin);
      CHECK((!changed && changed.differing.size() == 1));
      tensors[i].detach().copy_(twins[i].detach());
    }
  }
}

TEST_CASE("A module's own members are seen, or it is not called close") {
  const auto ours = std::make_shared<Cached>();
  const auto theirs = std::make_shared<Cached>();
  theirs->cache.zero_();
  for (const ContainerComparison& result : {compare(ours, theirs), compare(*ours, *theirs),
                                            compare(std::tie(*ours), std::tie(*theirs))})
    CHECK((result.compared == 2 && result.differing.size() == 1));

  struct Forgetful : torch::nn::Module {
    at::Tensor weight = at::rand({1});
  };
  CHECK(compare(Forgetful(), Forgetful()).problem == "no tensor was compared");
  using Gaps = std::vector<std::optional<at::Tensor>>;
  CHECK(!compare(Gaps(2), Gaps(5)));

  struct Averaging : torch::optim::SGD {
    using SGD::SGD;
  };
  const Averaging optimizer(ours->parameters(), 0.1);
  CHECK_THAT(compare(optimizer, optimizer).not_compared.at(0).reason, EndsWith("Averaging"));
}

TEST_CASE("Keys that differ never match") {
  const at::Tensor a = at::ones({1});
  const at::Tensor b = at::zeros({1});
  using Slots = torch::OrderedDict<Slot, at::Tensor>;
  CHECK(!compare(Slots{{{1}, a}, {{2}, b}}, Slots{{{2}, a}, {{1}, b}}));
  CHECK(compare(Slots{{{1}, a}, {{2}, b}}, Slots{{{2}, b}, {{1}, a}}));
  CHECK(!compare(std::map<Cell, at::Tensor>{{{5}, a}}, std::map<int, at::Tensor>{{0, a}}));
  CHECK(compare(std::tuple{a}, std::tuple{a, Unlisted{a}}).missing ==
        std::vector<std::string>{"1"});
  CHECK(compare(std::tuple{a, Unlisted{a}}, std::tuple{a}).extra == std::vector<std::string>{"1"});
}

}  // namespace
}  // namespace lovely::test
