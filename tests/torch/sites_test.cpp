// The module and the source line of a finding. tests/modes also builds this file at -O2.
#include <dlfcn.h>
#include <torch/script.h>
#include <unistd.h>

#include <filesystem>
#include <random>
#include <thread>

#include "lovely/divergence.hpp"
#include "lovely/layers.hpp"
#include "lovely/trace.hpp"
#include "support/blocks.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

std::string place_text(const std::string& file, int line) {
  return file + ':' + std::to_string(line);
}
std::string here_at(int line) { return place_text("sites_test.cpp", line); }
std::string code_of(const Site& site) {
  return place_text(std::filesystem::path(site.file).filename(), site.line);
}

TEST_CASE("A NaN in one of 20 identical blocks has its module and line, forward and backward") {
  for (const Planted planted : {Planted::Forward, Planted::Backward}) {
    for (const size_t block : {size_t{0}, size_t{13}, size_t{19}}) {
      RootBlocks model(planted, block);
      const NanTracer tracer(model);
      const int call = (model.forward(at::randn({4, 8})).sum().backward(), __LINE__);
      const NanFinding finding = tracer.first().value();
      CHECK_THAT(to_string(finding),
                 StartsWith(fmt::format(
                     "NaN made by {}aten::sqrt, after blocks.{}.fc at blocks.hpp:{}\n",
                     planted == Planted::Forward ? "" : "SqrtBackward0, the backward of ", block,
                     model.lines.root)));
      const Site& site = finding.site;
      CHECK((site.module == fmt::format("blocks.{}.fc", block) && site.is_after));
      CHECK_THAT(site.function, EndsWith("root"));
      REQUIRE(site.callers.size() >= 3);
      CHECK(code_of(site.callers[0]) == place_text("blocks.hpp", model.lines.fc + 1));
      CHECK(code_of(site.callers[1]) == place_text("blocks.hpp", model.lines.block));
      CHECK(code_of(site.callers[2]) == here_at(call));
      for (const Site& caller : site.callers)
        CHECK_THAT(caller.file, !ContainsSubstring("include/"));
    }
  }
}

TEST_CASE("A module is exact where an operator takes its tensors, also after the model has moved") {
  RootBlocks model;
  const NanTracer tracer(model);
  model.to(at::kDouble);
  model.named_parameters()["blocks.7.fc.weight"].data_ptr<double>()[3] = kNan;
  model.forward(at::randn({4, 8}, at::kDouble));
  CHECK(to_string(tracer.first().value().site) ==
        "blocks.7.fc at " + place_text("blocks.hpp", model.lines.fc));
}

TEST_CASE("A call inside a braced list has the line of its statement") {
  const at::Tensor x = -at::ones({1});
  const NanTracer tracer;
  const int line = (at::cat({x, x.log(), x.exp()}), __LINE__);
  CHECK(code_of(tracer.first().value().site) == here_at(line));
}

TEST_CASE("A node that runs on autograd's own thread has the line of its forward call") {
  const at::Tensor x = on_fake_device(at::zeros({1})).requires_grad_();
  const NanTracer tracer;
  const auto [root, line] = std::pair(x.sqrt(), __LINE__);
  (root * 0).sum().backward();
  CHECK(to_string(tracer.first().value().site) == here_at(line));
}

TEST_CASE("A hook has its own line, and a gradient of a gradient that of the first call") {
  const at::Tensor x = at::ones({1}).requires_grad_();
  NanTracer tracer;
  const at::Tensor y = x * 2;
  int line = 0;
  y.register_hook(
      [&](const at::Tensor& grad) { return (line = __LINE__, grad.neg().sqrt()).add(1); });
  y.backward();
  CHECK(to_string(tracer.first().value().site) == here_at(line));

  tracer.reset();
  const at::Tensor zero = at::zeros({1}).requires_grad_();
  const at::Tensor power = (line = __LINE__, zero.pow(1.5));
  const at::Tensor slope = torch::autograd::grad({power}, {zero}, {}, true, true)[0];
  (slope * 0).backward();
  CHECK(to_string(tracer.first().value().site) == here_at(line));
}

TEST_CASE("A user's scope names its stretch exactly") {
  RootBlocks model(Planted::Backward);
  const at::Tensor low = at::full({1}, -1.0);
  NanTracer tracer(model);
  {
    RECORD_USER_SCOPE("step");
    model.forward(at::randn({4, 8})).sum().backward();
  }
  const Site site = tracer.first().value().site;
  CHECK((site.module == "step" && !site.is_after && site.last_module == "blocks.13.fc"));

  tracer.reset();
  RootBlocks().forward(at::randn({4, 8}));
  RECORD_USER_SCOPE("loss");
  {
    RECORD_USER_SCOPE("entropy\n");
    low.log();
  }
  CHECK(tracer.first().value().site.module == "loss.entropy\n");
  CHECK_THAT(to_string(tracer.first().value()),
             StartsWith("NaN made by aten::log, in loss.entropy\\x0a at "));
  tracer.reset();
  low.log();
  CHECK(tracer.first().value().site.module == "loss");
}

TEST_CASE("Tied weights and shared modules are named without a guess") {
  namespace nn = torch::nn;
  nn::Embedding table(5, 4);
  nn::Linear head(nn::LinearOptions(4, 5).bias(false));
  nn::Linear first(nn::LinearOptions(4, 4).bias(false));
  nn::Linear second(nn::LinearOptions(4, 4).bias(false));
  nn::Linear biased(4, 4);
  head->weight.set_data(table->weight);
  second->weight.set_data(first->weight);
  const nn::Sequential model({{"head", head},
                              {"table", table},
                              {"first", first},
                              {"second", second},
                              {"biased", biased},
                              {"again", biased}});
  const LayerTracer tracer(model);
  head(biased(second(table(torch::tensor({1, 2})))));
  std::vector<std::string> modules;
  for (const LayerReport::Row& row : tracer.report().rows) modules.push_back(row.site.module);
  CHECK(modules == std::vector<std::string>{"", "table", "first or second", "biased", "head"});
}

/// A seeded walk through three functions, each of which may end in the operator.
struct Walk {
  std::mt19937 random;
  std::vector<int> lines = {};
  at::Tensor x = at::full({1}, -1.0);

  __attribute__((noinline)) void left(int depth) {
    if (depth == 0) return lines.push_back((x.sqrt(), __LINE__));
    if (random() % 2 == 0) return lines.push_back((left(depth - 1), __LINE__));
    lines.push_back((right(depth - 1), __LINE__ + 1000));
    lines.back() -= 1000;
  }
  __attribute__((noinline)) void right(int depth) {
    // A frame of changing size moves all those below it.
    static_cast<volatile char*>(__builtin_alloca(16 * (1 + random() % 8)))[0] = 0;
    if (depth == 0) return lines.push_back((x.sqrt(), __LINE__));
    lines.push_back((left(depth - 1), __LINE__));
  }
};

TEST_CASE("A stack that was seen before is never taken for another") {
  Walk walk{std::mt19937(1)};
  NanTracer tracer;
  for (int round = 0; round < 500; ++round) {
    tracer.reset();
    walk.lines.clear();
    walk.left(static_cast<int>(walk.random() % 6));
    const Site site = tracer.first().value().site;
    std::vector<int> lines{site.line};
    for (size_t i = 1; i < walk.lines.size(); ++i) lines.push_back(site.callers.at(i - 1).line);
    REQUIRE(lines == walk.lines);
  }
}

/// A copy of the library of tests/sites, which is loaded while this lives.
class LoadedCopy {
 public:
  explicit LoadedCopy(const char* original) {
    std::filesystem::copy_file(original, path);
    handle_ = dlopen(path.c_str(), RTLD_NOW);
    REQUIRE(handle_ != nullptr);
  }
  LoadedCopy(const LoadedCopy&) = delete;
  LoadedCopy& operator=(const LoadedCopy&) = delete;
  ~LoadedCopy() {
    dlclose(handle_);
    std::filesystem::remove(path);
  }

  int take_a_log() const {
    return reinterpret_cast<int (*)(const at::Tensor&)>(dlsym(handle_, "take_a_log"))(
        at::full({1}, -1.0));
  }
  int take_a_log_by(int way) const {
    return reinterpret_cast<int (*)(const at::Tensor&, int)>(dlsym(handle_, "take_a_log_by"))(
        at::full({1}, -1.0), way);
  }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      fmt::format("libown{}-{}.so", getpid(), std::random_device()());

 private:
  void* handle_;
};

TEST_CASE(
    "A library that is loaded late has lines, and one without debug information says so once") {
  NanTracer tracer;
  at::full({1}, -1.0).log();
  tracer.reset();
  const LoadedCopy library(LOVELY_OWN_LIBRARY);
  const int line = library.take_a_log();
  CHECK(code_of(tracer.first().value().site) == place_text("library.cpp", line));
  CHECK(tracer.first().value().site.callers.at(0).function == "take_a_log");
  CHECK_THAT(to_string(tracer.first().value()), !ContainsSubstring("No source line"));

  tracer.reset();
  const LoadedCopy bare(LOVELY_OWN_LIBRARY ".bare");
  bare.take_a_log();
  const NanFinding finding = tracer.first().value();
  CHECK((finding.site.line == 0 && finding.site.function == "take_a_log" &&
         finding.site.binary == bare.path));
  CHECK((finding.site.offset > 0 && finding.site.offset < std::filesystem::file_size(bare.path)));
  CHECK_THAT(to_string(finding),
             StartsWith(fmt::format("NaN made by aten::log at take_a_log ({}+0x",
                                    bare.path.filename().string())) &&
                 EndsWith(fmt::format("\nNo source line: compile {} with -g1 or -g.",
                                      bare.path.filename().string())));
}

TEST_CASE("Equal calls that an optimiser could merge never get each other's line") {
  const LoadedCopy library(LOVELY_OWN_LIBRARY);
  for (int way = 0; way < 4; ++way) {
    const NanTracer tracer;
    const int line = library.take_a_log_by(way);
    const Site site = tracer.first().value().site;
    CAPTURE(way, site);
#if defined(__clang__)
    if (site.line == 0 && !site.why_no_line.empty()) continue;
#endif
    CHECK(code_of(site) == place_text("library.cpp", line));
  }
}

TEST_CASE("A library that was rebuilt or unloaded gives no line, rather than a wrong one") {
  const torch::nn::Linear model(1, 1);
  LayerTracer tracer(model);
  {
    const LoadedCopy library(LOVELY_OWN_LIBRARY);
    library.take_a_log();
    std::filesystem::remove(library.path);
    std::filesystem::copy_file(LOVELY_OWN_LIBRARY, library.path);
    const Site site = tracer.report().rows.back().site;
    CHECK((site.line == 0 && site.why_no_line == "its library was rebuilt while the program ran"));
  }
  LoadedCopy(LOVELY_OWN_LIBRARY).take_a_log();
  const LoadedCopy other(LOVELY_OWN_LIBRARY ".bare");
  CHECK(tracer.report().rows.back().site.line == 0);
}

TEST_CASE("Inside TorchScript, a site has the module and the line of the script") {
  torch::jit::Module inner("Inner");
  inner.define("def forward(self, x):\n  y = x - 5\n  return y.sqrt()\n");
  torch::jit::Module outer("Outer");
  outer.register_module("first", inner);
  outer.define("def forward(self, x):\n  return self.first.forward(x) * 2\n");
  std::stringstream file;
  outer.save(file);
  torch::jit::Module loaded = torch::jit::load(file);
  const NanTracer tracer(loaded);
  const int call = (loaded.forward({at::ones({2})}), __LINE__);
  const Site site = tracer.first().value().site;
  CHECK((site.module == "first" && !site.is_after));
  CHECK(site.line == 3);
  CHECK(std::any_of(site.callers.begin(), site.callers.end(),
                    [&](const Site& caller) { return code_of(caller) == here_at(call); }));
}

TEST_CASE("A NaN from outside says whether its memory is borrowed, and so does describe") {
  std::vector<float> values{1, NAN};
  const at::Tensor borrowed = at::from_blob(values.data(), {2});
  std::stringstream file;
  torch::save(borrowed, file);
  at::Tensor loaded;
  torch::load(loaded, file);
  const at::Tensor own = borrowed.clone();
  for (const auto& [t, is_borrowed] :
       {std::pair(borrowed, true), {borrowed.slice(0, 1), true}, {own, false}, {loaded, false}}) {
    CHECK(describe(t).is_borrowed == is_borrowed);
    CHECK((to_string(describe(t)).find(" borrowed") != std::string::npos) == is_borrowed);
    const NanTracer tracer;
    t.clone().to(at::kDouble).exp();
    CHECK(tracer.first().value().is_borrowed == is_borrowed);
    CHECK_THAT(to_string(tracer.first().value()),
               ContainsSubstring(is_borrowed ? "It comes from borrowed memory"
                                             : "It does not come from borrowed"));
  }
}

TEST_CASE("The operators of a worker thread do not push the guilty ones out of a report") {
  const auto busy_worker = [] {
    std::thread([] {
      for (int i = 0; i < 200; ++i) at::ones({3});
    }).join();
  };
  const at::Tensor x = at::rand({16}) + 1;
  const std::vector<std::pair<std::string, at::Tensor>> reference{{"a", x.exp()},
                                                                  {"b", x.exp().sin().tan()}};
  const NanTracer nans;
  const DivergenceTracer port(reference);
  const at::Tensor h = x.exp();
  busy_worker();
  const at::Tensor wave = h.sin();
  busy_worker();
  const int line = (wave.mul(1.001).tan(), __LINE__);
  CHECK(port.report().operators == std::vector<std::string>{"aten::sin", "aten::mul", "aten::tan"});
  CHECK(to_string(port.report().site) == here_at(line));

  at::Tensor prepared;
  std::thread([&] { prepared = x.neg(); }).join();
  busy_worker();
  prepared.log();
  std::vector<std::string> before;
  const NanFinding finding = nans.first().value();
  for (const TracedCall& call : finding.before) before.push_back(call.op);
  CHECK(before ==
        std::vector<std::string>{"aten::exp", "aten::sin", "aten::mul", "aten::tan", "aten::neg"});
}

TEST_CASE("Several tracers of each kind work at once, each with its own model") {
  RootBlocks model(Planted::Backward);
  const at::Tensor x = at::randn({4, 8});
  const std::map<std::string, at::Tensor> reference{{"output", model.forward(x).detach()}};
  const std::map<std::string, std::shared_ptr<torch::nn::Module>> renamed{
      {"net", model.children()[0]}};
  const NanTracer plain;
  const NanTracer named(model);
  const NanTracer other(renamed, {false, {"aten::sqrt"}});
  const LayerTracer layers(model);
  const LayerTracer operators(renamed, {true});
  const DivergenceTracer port(reference);
  model.forward(x).sum().backward();
  CHECK(to_string(plain.first().value().site) == place_text("blocks.hpp", model.lines.root));
  CHECK(named.first().value().site.module == "blocks.13.fc");
  CHECK(other.first().value().from_outside);
  CHECK(other.first().value().site.module == "net.13.fc");
  CHECK(layers.report().rows.at(0).name == "blocks.0.fc");
  CHECK(operators.report().rows.size() > 20 * 8);
  CHECK(port.report());
}

}  // namespace
}  // namespace lovely::test
