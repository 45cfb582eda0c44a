// A verdict is true only of what was checked.
#include <locale>

#include "lovely/check.hpp"
#include "lovely/divergence.hpp"
#include "lovely/table.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

using Keyed = torch::OrderedDict<std::string, at::Tensor>;

struct Sealed {
  at::Tensor inside;
};

Tolerance ignoring(std::vector<std::string> names) {
  Tolerance tolerance;
  tolerance.ignore = std::move(names);
  return tolerance;
}

std::string differing_names(const ContainerComparison& result) {
  std::string names;
  for (const Comparison& entry : result.differing) names += entry.name + ' ';
  CHECK(static_cast<bool>(result) == names.empty());
  return names;
}

TEST_CASE("What compare cannot look into makes it false, unless it is ignored by name") {
  const at::Tensor one = at::ones({1});
  const std::tuple ours{one, Sealed{one}};
  const std::tuple theirs{one, Sealed{-one}};
  CHECK(!compare(ours, theirs));
  CHECK_THAT(to_string(compare(ours, theirs)),
             ContainsSubstring("\nunchecked, unless named in Tolerance::ignore: 1\nnot close"));
  CHECK(!compare(ours, theirs, {{}, {}, false, true, true, true}));
  CHECK((compare(ours, theirs, ignoring({"1"})) && !compare(ours, theirs, ignoring({"0", "1"}))));
  CHECK((!divergence(ours, theirs) && divergence(ours, theirs, {{}, {}, false, false, {"1"}})));
  CHECK(compare(Keyed{{"a.x", one}, {"ab", one}}, Keyed{{"a.y", one}, {"ab", one}}, ignoring({"a"}))
            .compared == 1);

  struct Masked : std::vector<at::Tensor> {
    at::Tensor mask;
  };
  CHECK(!compare(Masked{{one}, one}, Masked{{one}, -one}));
  CHECK(compare(Masked{{one}, one}, Masked{{one}, -one}, ignoring({""})));
  CHECK(!compare(Masked{{one}, one}, Masked{{-one}, one}, ignoring({""})));
}

TEST_CASE("compare judges numbers and strings") {
  const auto close = [](const auto& ours, const auto& theirs, const Tolerance& tolerance = {}) {
    return !!compare(std::tuple{at::ones({1}), ours}, std::tuple{at::ones({1}), theirs}, tolerance);
  };
  CHECK((close(3, 3) && close(3, 3.0) && close(0.1F, 0.1) && close("a", std::string("a")) &&
         close(kInf, kInf)));
  CHECK((close(std::vector{1, 2}, std::array{1, 2}) && close(at::kHalf, at::kHalf) &&
         close(2, at::full({}, 2.0))));
  CHECK((close(kNan, kNan, {{}, {}, true}) && close(0.5, 0.51, {{}, 0.1})));
  const std::array all{close(3, 4),
                       close(INT64_MAX, INT64_MAX - 1),
                       close(UINT64_MAX, UINT64_MAX - 1),
                       close(1e-8, 1e-9),
                       close("a", "b"),
                       close("3", 3),
                       close(kNan, kNan),
                       close(1.0, kInf),
                       close(true, false),
                       close(std::vector{1, 2}, std::vector{1, 3}),
                       close(at::kHalf, at::kFloat),
                       close(std::optional<int>(), 0),
                       close(2, at::full({}, 3.0)),
                       close(2, at::full({2}, 2.0)),
                       close(3, 4, {{}, 10}),
                       close(c10::IValue("a"), c10::IValue("b")),
                       close(std::complex(1.0, 2.0), std::complex(1.0, 3.0))};
  for (size_t i = 0; i < all.size(); ++i) {
    CAPTURE(i);
    CHECK(!all[i]);
  }
  CHECK(compare(std::tuple{1, "a"}, std::tuple{1, "a"}));
  CHECK(to_string(compare(std::tuple{at::ones({1}), 1}, std::tuple{at::ones({1}), 2})) ==
        "1: not close: it is 1, not 2\nnot close: 0 of 1 tensor differ, 1 of 1 other value, 0 "
        "missing, 0 extra");
  CHECK(divergence(std::tuple{at::ones({1}), 1}, std::tuple{at::ones({1}), 2}).first == "1");
}

TEST_CASE("Lists of plain values must be as long as each other") {
  using List = std::vector<int>;
  const auto with = [](const auto& value) { return std::tuple{at::ones({1}), value}; };
  CHECK(compare(with(List{1, 2}), with(List{1, 2, 3})).missing == std::vector<std::string>{"1.2"});
  CHECK((!compare(with(List{1}), with(List{})) && !compare(with(3), with(List{3, 3})) &&
         !divergence(with(List{1, 2}), with(List{1}))));
  CHECK(!compare(with(std::map<int, int>{{30, 1}}), with(std::map<int, int>{{10, 1}})));
  CHECK(!compare(std::vector<std::string>{"the"}, std::vector<std::string>{"the", "cat"}));
  CHECK(compare(with(List{1, 2}), std::tuple{at::ones({1})}).not_compared.size() == 2);
}

TEST_CASE("Steps and settings that Python keeps in tensors get no tolerance for tensors") {
  const auto state = [](double step, double rate) {
    return Keyed{{"state.0.exp_avg", at::ones({1})},
                 {"state.0.step", at::full({}, step)},
                 {"param_groups.0.lr", at::full({}, rate)}};
  };
  CHECK(differing_names(compare(state(1e6, 1e-6), state(1e6, 1e-6))) == kNone);
  CHECK(differing_names(compare(state(1e6, 1e-6), state(1e6 + 1, 9e-6))) ==
        "state.0.step param_groups.0.lr ");
  CHECK(divergence(state(1e6, 1e-6), state(1e6 + 1, 1e-6)).first == "state.0.step");
}

TEST_CASE("compare judges the steps and the settings of optimizers") {
  namespace optim = torch::optim;
  const at::Tensor weight = at::ones({2}).requires_grad_();
  weight.mutable_grad() = at::zeros({2});
  optim::Adam ours({weight});
  optim::Adam theirs({weight});
  ours.step();
  theirs.step();
  CHECK(differing_names(compare(ours, theirs)) == kNone);
  dynamic_cast<optim::AdamParamState&>(*theirs.state().begin()->second).step(999);
  CHECK(differing_names(compare(ours, theirs)) == "state.0.step ");
  theirs.param_groups()[0].options().set_lr(9e-4);
  CHECK(differing_names(compare(ours, theirs, {1, 1})) == "param_groups.0.lr state.0.step ");

  const std::vector all{weight};
  CHECK(differing_names(compare(optim::Adam(all, 0.1), optim::SGD(all, 0.1))) ==
        "param_groups.0.type ");
  CHECK(differing_names(compare(optim::AdamW(all),
                                optim::AdamW(all, optim::AdamWOptions().betas({0.9, 0.95})))) ==
        "param_groups.0.betas.1 ");
  CHECK(differing_names(
            compare(optim::SGD(all, 0.1), optim::SGD(all, optim::SGDOptions(0.1).momentum(0.9)))) ==
        "param_groups.0.momentum ");
  CHECK(differing_names(compare(optim::RMSprop(all),
                                optim::RMSprop(all, optim::RMSpropOptions().centered(true)))) ==
        "param_groups.0.centered ");
  CHECK(differing_names(compare(optim::Adagrad(all),
                                optim::Adagrad(all, optim::AdagradOptions().lr_decay(1)))) ==
        "param_groups.0.lr_decay ");
  CHECK(differing_names(
            compare(optim::LBFGS(all),
                    optim::LBFGS(all, optim::LBFGSOptions().line_search_fn("strong_wolfe")))) ==
        "param_groups.0.line_search_fn ");
}

TEST_CASE("Pairs of a name and a tensor are keyed by the name") {
  using Pairs = std::vector<std::pair<std::string, at::Tensor>>;
  const at::Tensor a = at::ones({1});
  const at::Tensor b = at::zeros({1});
  const Pairs pairs{{"w", a}, {"b", b}};
  CHECK(compare(pairs, Pairs{{"x", a}, {"y", b}}).missing == std::vector<std::string>{"x", "y"});
  CHECK(compare(pairs, Keyed{{"b", b}, {"w", a}}));
  CHECK(table(pairs).rows.at(1).name == "b");
}

TEST_CASE("In divergence, a key that one side lacks departs") {
  const at::Tensor x = at::randn({4, 6});
  const Keyed all{{"a", x}, {"b", x * 2}, {"c", x * 3}};
  const Keyed last{{"c", x * 3}};
  CHECK((divergence(last, all).first == "a" && divergence(all, last).first == "a"));
  CHECK(divergence(last, all, {{}, {}, true}));
  CHECK(divergence(Keyed{{"a", x}, {"b", x}}, Keyed{{"a", x}, {"b", at::Tensor()}}).first == "b");
  CHECK(divergence(Keyed{{"a", x}, {"b", x}}, Keyed{{"a", x}, {"b", at::ones({0})}}).first == "b");
}

TEST_CASE("cast_to_device leaves no tensor behind") {
  const auto error = [](const auto& value) {
    return error_of([&] { (void)cast_to_device(value, at::kMeta); });
  };
  const at::Tensor one = at::ones({1});
  CHECK_THAT(
      error(std::tuple{one, Sealed{one}}),
      ContainsSubstring("cannot at \"1\": cannot look into") && EndsWith("in lovely::Members"));
  CHECK_THAT(error(std::map<std::string, torch::nn::Linear>{{"head", torch::nn::Linear(1, 1)}}),
             ContainsSubstring("cannot at \"head\": it is a module") && EndsWith("to()"));
  CHECK_THAT(error(std::vector{std::make_shared<torch::optim::SGD>(std::vector{one}, 0.1)}),
             ContainsSubstring("it is an optimizer"));
  CHECK(error(std::tuple{one, "text", 3, torch::nn::Linear(nullptr)}) == "no error");
}

TEST_CASE("A precision in a format sets the decimals, and cuts nothing") {
  const at::Tensor t = torch::tensor({1.0, 2.0, kNan});
  const Summary summary = summarize(t);
  CHECK(fmt::format("{:.5}", summary) ==
        "tensor[3] μ=1.50000 σ=0.70711 NaN! [1.00000, 2.00000, nan]");
  CHECK(fmt::format("{:.{}e}", *summary.stats, 1) == "μ=1.5e+00 σ=7.1e-01 NaN!");
  CHECK(fmt::format("{:>7.2}|{:<{}}|", Number(1234.5 / 100), Number(0.5), 4) == "  12.35|0.5 |");
  CHECK_THAT(fmt::format("{:.1}", compare(t, t)), EndsWith("NaN! [1.0, 2.0, nan]"));
  CHECK(fmt::format("{:.5}", describe(t)) == to_string(describe(t)));
}

TEST_CASE("Messages and names ignore the global locale") {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const at::Tensor t = at::ones({2});
  c10::Dict<int64_t, at::Tensor> dict;
  dict.insert(4096, t);
  const std::locale usual = std::locale::global(std::locale(std::locale::classic(), new German));
  const std::string shape = error_of([&] { LOVELY_CHECK_SHAPE(t, {4096, 10}); });
  const std::string number = error_of([&] { (void)compare(t, t, {-1234.5}); });
  const std::string name = table(dict).rows.at(0).name;
  std::locale::global(usual);
  CHECK_THAT(shape, ContainsSubstring("[4096, 10]"));
  CHECK_THAT(number, EndsWith("-1234.5"));
  CHECK(name == "4096");
}

}  // namespace
}  // namespace lovely::test
