// table and graph.
#include <torch/csrc/jit/api/module.h>

#include <map>
#include <set>

#include "lovely/compare.hpp"
#include "lovely/graph.hpp"
#include "lovely/plot.hpp"
#include "lovely/table.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

torch::OrderedDict<std::string, at::Tensor> ailing_model() {
  const at::Tensor weight = at::arange(100.0).view({10, 10}).requires_grad_();
  weight.mutable_grad() = at::full({10, 10}, -0.002);
  const at::Tensor bias = at::zeros({10}).requires_grad_();
  bias.mutable_grad() = at::full({10}, kNan);
  return {{"embed.weight", weight},
          {"bias", bias},
          {"unused\n", at::ones({1}, at::kHalf).requires_grad_()},
          {"head.weight", weight}};
}

TEST_CASE("A table aligns its rows, and makes trouble stand out") {
  Table result = table(ailing_model());
  CHECK(to_string(result) ==
        "name          shape     dtype   size    min  histogram      max       μ       σ  zeros  "
        "flags      grad\n"
        "embed.weight  [10, 10]  f32    400 B     0.  ██████████  99.000  49.500  29.011     1%    "
        "         max 2.0e-03\n"
        "bias          [10]      f32     40 B                                                    "
        "all_zeros  NaN!(10)\n"
        "unused\\x0a    [1]       f16      2 B  1.000               1.000   1.000                  "
        "          missing!\n"
        "head.weight   [10, 10]  f32    400 B     0.  ██████████  99.000  49.500  29.011     1%  "
        "tied       max 2.0e-03\n"
        "trainable: 111\n"
        "total: 111 elements, 442 B");
  CHECK_THAT(to_json(result), ContainsSubstring(R"({"name":"unused\u000a","tied_to":null,)") &&
                                  ContainsSubstring(R"("tied_to":"embed.weight")"));
  result.options.color = true;
  CHECK_THAT(to_string(result), ContainsSubstring("\x1b[31mmissing!\x1b[0m") &&
                                    ContainsSubstring("\x1b[31mall_zeros"));
}

TEST_CASE("A table fits any width, and keeps its warnings") {
  auto model = ailing_model();
  model.insert(std::string(90, 'x') + ".7.weight", at::full({2, 3, 4, 5}, kInf));
  Table result = table(model);
  result.options.ascii = true;
  for (int width = 40; width < 200; ++width) {
    result.width = width;
    std::istringstream text(to_string(result));
    for (std::string row; std::getline(text, row);) CHECK(static_cast<int>(row.size()) <= width);
    CHECK_THAT(text.str(), ContainsSubstring("NaN!") && ContainsSubstring("missing!") &&
                               ContainsSubstring("+Inf!") && ContainsSubstring(".7.weight"));
  }
}

TEST_CASE("A table can be filtered, and says what it left out") {
  TableOptions options;
  options.contains = "weight";
  CHECK_THAT(to_string(table(ailing_model(), options)),
             EndsWith("\n... 2 rows left out\ntrainable: 111\ntotal: 111 elements, 442 B"));
  options.filter = [](const std::string& name, const Summary&) { return name[0] == 'h'; };
  CHECK(table(ailing_model(), options).rows.at(0).name == "head.weight");
  options = {"unused"};
  CHECK_THAT(to_string(table(ailing_model(), options)), ContainsSubstring("missing!"));
  options = {};
  options.max_rows = 1;
  CHECK(table(ailing_model(), options).rows.at(0).name == "bias");
  options.width = 5;
  CHECK(error_of([&] { (void)table(ailing_model(), options); }) ==
        "lovely::table: width must be at least 40, but got 5");
  CHECK(to_string(table(std::vector<at::Tensor>())) == "total: 0 elements, 0 B");
}

TEST_CASE("A table takes modules, and counts shared storage once") {
  const torch::nn::BatchNorm1d norm(3);
  CHECK(table(norm).rows.at(2).name == "running_mean");
  CHECK(table(norm.ptr()).rows.size() == 5);
  torch::jit::Module script("Net");
  script.register_parameter("w", at::ones({2}), false);
  CHECK(table(script).rows.at(0).name == "w");
  const at::Tensor flat = at::ones({100});
  const Table views =
      table(std::tuple{flat.slice(0, 0, 60), flat.slice(0, 60), flat, at::Tensor()});
  const at::Tensor part = flat.view({10, 10}).slice(0, 0, 2);
  CHECK(table(std::vector{part, part.t()}).total_elements == 20);
  CHECK((views.total_elements == 100 && views.total_bytes == 400));
  CHECK_THAT(to_string(table(std::vector{at::empty({1 << 20}, at::kMeta)})),
             EndsWith("total: 1.0M elements, 4 MiB"));
}

TEST_CASE("A graph shows leaves, and shared nodes once") {
  const at::Tensor x = at::full({}, 2.0).requires_grad_();
  const at::Tensor w = at::full({}, 3.0).requires_grad_();
  const at::Tensor shared = x * w;
  const at::Tensor y = shared.exp() * at::zeros({}) + shared + x;
  CHECK(to_string(graph(y)) ==
        "tensor grad (non-leaf) AddBackward0 8.000\n"
        "└─AddBackward0\n"
        "  ├─AddBackward0\n"
        "  │ ├─MulBackward0\n"
        "  │ │ └─ExpBackward0\n"
        "  │ │   └─MulBackward0 #1\n"
        "  │ │     ├─leaf #2 tensor grad=None 2.000\n"
        "  │ │     └─leaf tensor grad=None 3.000\n"
        "  │ └─MulBackward0 #1 (shown above)\n"
        "  └─leaf #2 (shown above)\n"
        "It keeps 8 B of saved tensors, in 5 nodes.");
  CHECK_THAT(
      to_json(graph(y)),
      EndsWith(
          R"({"name":"leaf","depth":1,"leaf":null,"same_as":5,"is_cut":false,"shapes":[[]],"parameter":null}],"omitted_nodes":0,"memory":{"nodes":5,"saved_bytes":8,"unread_nodes":0}})"));
  CHECK(to_string(graph(x)) == line(x));
  CHECK(graph(at::Tensor()).nodes.empty());
  CHECK(error_of([&] { (void)graph(y, {0}); }) ==
        "lovely::graph: max_nodes must be at least 1, but got 0");
}

TEST_CASE("A chain of 100,000 nodes is cut short") {
  at::Tensor y = at::ones({}).requires_grad_();
  for (int i = 0; i < 100000; ++i) y = y.neg();
  CHECK_THAT(to_string(graph(y)),
             EndsWith("└─NegBackward0 ...\n... 99969 nodes left out; see max_nodes and max_depth\n"
                      "It keeps 0 B of saved tensors, in 100000 nodes."));
  CHECK(graph(y, {INT64_MAX, INT64_MAX}).nodes.size() == 100001);
}

TEST_CASE("A table's totals tell parameters, trainable ones and buffers apart") {
  torch::nn::Sequential model(torch::nn::Linear(2, 2), torch::nn::BatchNorm1d(2));
  for (const at::Tensor& parameter : model[1]->parameters()) parameter.requires_grad_(false);
  CHECK_THAT(
      to_string(table(model)),
      EndsWith(
          "\nparameters: 10, trainable: 6, buffers: 5\nmode: training\ntotal: 15 elements, 64 B"));
  CHECK_THAT(
      to_json(table(model)),
      ContainsSubstring(R"("parameter_elements":10,"buffer_elements":5,"trainable_elements":6)"));
}

TEST_CASE("A table counts each element of overlapping views once") {
  const at::Tensor x = at::arange(600);
  CHECK(table(std::vector{x.slice(0, 0, 100), x.slice(0, 0, 101), x.slice(0, 0, 102)})
            .total_elements == 102);
  const auto vast = [] { return at::ones({1}).expand({int64_t{1} << 62}); };
  CHECK_THAT(to_string(table(std::vector{vast(), vast(), vast()})),
             EndsWith("total: over 9.2e+18 elements, 12 B"));

  Random random(3);
  for (int round = 0; round < 300; ++round) {
    std::vector<at::Tensor> views(2 + pick(random, 3));
    std::set<int64_t> distinct;
    for (at::Tensor& view : views) {
      view = x.view({6, 10, 10});
      for (int64_t dim = 0; dim < 3; ++dim) {
        const auto below = [&](size_t limit) { return static_cast<int64_t>(pick(random, limit)); };
        if (below(2) == 0) view = view.slice(dim, below(4), 4 + below(7), 1 + below(3));
      }
      if (round % 2 == 0) view = view.transpose(0, 2);
      for (const int64_t value : to_vector<int64_t>(view)) distinct.insert(value);
    }
    CHECK(table(views).total_elements == static_cast<int64_t>(distinct.size()));
  }
}

TEST_CASE("A table aligns names with wide, combining and zero-width characters") {
  // Each name takes four columns.
  std::map<std::string, at::Tensor> named;
  for (const char* name : {"ok\u2705", "cafe\u0301", "ab\u200bcd", "\u91cd\u307f", "abcd"})
    named[name] = at::ones({1});
  const std::string text = to_string(table(named));
  for (const auto& entry : named) CHECK_THAT(text, ContainsSubstring('\n' + entry.first + "  [1]"));
}

TEST_CASE("A shared node is shown where it fits") {
  const at::Tensor shared = at::ones({}).requires_grad_().exp().sin();
  CHECK(to_string(graph(shared.neg().neg() + shared, {200, 4})) ==
        "tensor grad (non-leaf) AddBackward0 0.822\n"
        "└─AddBackward0\n"
        "  ├─NegBackward0\n"
        "  │ └─NegBackward0\n"
        "  │   └─SinBackward0 #1 (shown below)\n"
        "  └─SinBackward0 #1\n"
        "    └─ExpBackward0\n"
        "      └─leaf tensor grad=None 1.000\n"
        "It keeps 4 B of saved tensors, in 5 nodes.");
  CHECK_THAT(
      to_string(graph(shared.neg().neg() + shared, {4, 4})),
      ContainsSubstring("└─SinBackward0 ...\n... 2 nodes left out; see max_nodes and max_depth\n"));
}

TEST_CASE("Reports take options for one call, and ignore plain") {
  const at::Tensor x = at::arange(100.0).requires_grad_();
  const auto reports = [&](auto... options) {
    return std::vector{
        to_string(table(std::vector{x}, {}, options...)),
        to_string(sizeof...(options) == 0 ? graph(x * 2) : graph(x * 2, {}, {options...})),
        to_string(sizeof...(options) == 0 ? plot(x) : plot(x, {}, {options...})),
        to_string(compare(x + 1, x, {}, options...)),
        to_string(compare(std::vector{x + 1}, std::vector{x}, {}, options...))};
  };
  const std::vector<std::string> usual = reports();
  const OptionsGuard guard(options_with(&Options::plain, true));
  CHECK(reports() == usual);
  for (const std::string& text :
       reports(options_with(&Options::precision, 1, options_with(&Options::ascii, true)))) {
    CHECK_THAT(
        text, ContainsSubstring("49.5") && !ContainsSubstring("49.500") && !ContainsSubstring("σ"));
  }
  CHECK(error_of([&] { (void)plot(x, {}, {-1}); }) ==
        "lovely::plot: precision must be from 0 to 100, but got -1");
  CHECK_THAT(to_json(plot(x, {4})),
             EndsWith(R"("low":0.0,"high":99.0,"counts":[25,25,25,25],"skip_zeros":false})"));
}

}  // namespace
}  // namespace lovely::test
