// cast_to_device and the collect functions, which share the walker.
#include <torch/csrc/jit/api/module.h>

#include <filesystem>
#include <forward_list>

#include "lovely/detail/walk/walk.hpp"
#include "support/tensors.hpp"

namespace lovely::test {

struct Tree {
  at::Tensor value;
  std::vector<Tree> children;
  std::string label;
};

}  // namespace lovely::test

template <>
struct lovely::Members<lovely::test::Tree> {
  static constexpr std::tuple list{std::pair{"value", &test::Tree::value},
                                   std::pair{"children", &test::Tree::children}};
};

namespace lovely::test {
namespace {

using Devices = std::unordered_set<c10::Device>;
using Dtypes = std::unordered_set<at::ScalarType>;

template <class T>
std::string paths_of(const T& value) {
  std::string paths;
  for (const auto& found : detail::Walker("test").contents_of(value).tensors)
    paths += found.name + ' ';
  return paths;
}

/// For a value whose tensors are all float32 on the CPU.
template <class T>
void check_cast(const T& value, const std::string& paths) {
  CHECK(paths_of(value) == paths);
  const T copy = cast_to_device(value, kFake, at::kHalf);
  CHECK(paths_of(copy) == paths);
  CHECK(collect_devices(copy) == Devices{kFake});
  CHECK(collect_floating_point_dtypes(copy) == Dtypes{at::kHalf});
  CHECK(collect_devices(value) == Devices{c10::Device(at::kCPU)});
  CHECK(collect_floating_point_dtypes(value) == Dtypes{at::kFloat});
}

struct BySize {
  bool operator()(const at::Tensor& a, const at::Tensor& b) const { return a.numel() < b.numel(); }
};

TEST_CASE("The walker knows the standard containers") {
  const at::Tensor t = at::ones({2});
  check_cast(t, " ");
  check_cast(std::vector<std::deque<at::Tensor>>{{t}, {}, {t, t}}, "0.0 2.0 2.1 ");
  check_cast(std::list<std::forward_list<at::Tensor>>{{t}}, "0.0 ");
  check_cast(std::array<std::optional<at::Tensor>, 2>{std::nullopt, t}, "1 ");
  check_cast(std::set<at::Tensor, BySize>{t, at::ones({3})}, "0 1 ");
  check_cast(std::map<at::Tensor, at::Tensor, BySize>{{t, t}}, "0.key 0 ");
  check_cast(std::multimap<int, at::Tensor>{{7, t}, {7, t}}, "7 7 ");
  check_cast(std::unordered_map<std::string, std::pair<int, at::Tensor>>{{"a", {1, t}}}, "a.1 ");
  check_cast(std::tuple{std::filesystem::path("a/b"), std::vector<bool>{true}, std::tuple<>(),
                        std::variant<int, at::Tensor>(t), c10::optional<at::Tensor>(t)},
             "3 4 ");
  check_cast(Tree{t, {{t, {}, "leaf"}}, "root"}, "value children.0.value ");
  CHECK(cast_to_device(Tree{t, {}, "root"}, "meta").label == "root");
  CHECK(collect_devices(at::TensorList{t, t.to(at::kMeta), at::Tensor()}).size() == 2);
  CHECK(collect_devices(3).empty());
}

TEST_CASE("The walker knows LibTorch's containers") {
  const at::Tensor t = at::ones({2});
  c10::Dict<std::string, c10::List<at::Tensor>> dict;
  dict.insert("x", c10::List<at::Tensor>({t}));
  check_cast(dict, "x.0 ");
  check_cast(c10::List<c10::optional<at::Tensor>>({c10::nullopt, t}), "1 ");
  check_cast(c10::IValue(std::tuple{1, dict, "text"}), "1.x.0 ");
  check_cast(torch::nn::Linear(2, 2)->named_parameters(), "weight bias ");
  check_cast(std::vector<torch::data::Example<>>{{t, t}}, "0.data 0.target ");
  check_cast(torch::data::TensorExample(t), "data ");
  torch::jit::Module module("Net");
  module.register_buffer("mean", t);
  check_cast(c10::IValue(module._ivalue()), "mean ");

  const auto named = c10::ivalue::Tuple::createNamed(
      {t}, c10::TupleType::createNamed("Out", std::vector<std::string>{"logits"},
                                       {c10::TensorType::get()}));
  CHECK(cast_to_device(c10::IValue(named), "cpu").type()->annotation_str() == "Out");
}

TEST_CASE("A cast shares no memory and no container, and keeps ties and gradients") {
  const at::Tensor t = at::ones({2}).requires_grad_();
  const c10::List<int64_t> numbers({1});
  const auto [first, second, list] = cast_to_device(std::tuple{t, t, numbers}, std::nullopt);
  CHECK(!first.is_alias_of(t));
  CHECK(first.is_same(second));
  list.push_back(2);
  CHECK(numbers.size() == 1);
  (cast_to_device(t, {}, at::kDouble) * 3).sum().backward();
  CHECK(to_vector<int>(t.grad()) == std::vector<int>{3, 3});

  const at::Tensor sparse = at::eye(2).to_sparse();
  CHECK(!cast_to_device(sparse, "cpu")._values().is_alias_of(sparse._values()));
  CHECK(!cast_to_device(at::Tensor(), "cpu", at::kHalf).defined());
}

TEST_CASE("The dtype applies to floating-point tensors only") {
  const std::vector<at::Tensor> mixed{at::ones({1}, at::kLong), at::ones({1}, at::kComplexFloat),
                                      at::ones({1}, at::kDouble)};
  const auto copy = cast_to_device(mixed, std::nullopt, at::kBFloat16);
  CHECK(copy[0].scalar_type() == at::kLong);
  CHECK(copy[1].scalar_type() == at::kComplexFloat);
  CHECK(collect_floating_point_dtypes(copy) == Dtypes{at::kBFloat16});
  CHECK(error_of([&] { (void)cast_to_device(mixed, "cpu", at::kInt); }) ==
        "lovely::cast_to_device: the dtype must be floating-point, but got Int");
}

TEST_CASE("A device is a Device, a string or an index") {
  const at::Tensor t = at::ones({1});
  CHECK(cast_to_device(t, at::kMeta).is_meta());
  CHECK(cast_to_device(t, std::optional<std::string>("meta")).is_meta());
  CHECK(cast_to_device(t, std::optional<at::Device>()).is_cpu());
  CHECK(cast_to_device(t, 0).device() == kFake);
  CHECK_THAT(error_of([&] { (void)cast_to_device(t, 256); }),
             EndsWith("of the 1 accelerators, but got 256"));
  CHECK_THAT(error_of([&] { (void)cast_to_device(t, -1); }), EndsWith("but got -1"));
  CHECK_THAT(error_of([&] { (void)cast_to_device(t, "gpu"); }),
             StartsWith("lovely::cast_to_device") && EndsWith("\"gpu\""));
  CHECK_THAT(error_of([&] { (void)cast_to_device(t, "xla:1"); }),
             EndsWith("must be available, but got xla:1"));
}

TEST_CASE("An IValue that contains itself, or nests too deep, is an error") {
  const c10::impl::GenericList loop(c10::AnyType::get());
  loop.push_back(loop);
  CHECK(error_of([&] { (void)collect_devices(loop); }) ==
        "lovely::collect_devices: a value must not contain itself, but a GenericList does");
  CHECK_THAT(error_of([&] { (void)cast_to_device(loop, "cpu"); }),
             ContainsSubstring("contain itself"));
  loop.clear();

  c10::IValue deep = at::ones({1});
  for (int level = 0; level < 256; ++level) deep = c10::ivalue::Tuple::create(deep, 0);
  CHECK_THAT(error_of([&] { (void)cast_to_device(std::tuple{deep}, "cpu"); }),
             ContainsSubstring("no error"));
  deep = c10::ivalue::Tuple::create(deep, 0);
  CHECK_THAT(error_of([&] { (void)collect_devices(deep); }),
             ContainsSubstring("at most 256 levels"));
}

TEST_CASE("Tensors that are tied by their memory stay tied") {
  const at::Tensor weight = at::rand({2, 3}).requires_grad_();
  const at::Tensor head = at::empty({3, 2}).requires_grad_();
  head.set_data(weight.t());
  const auto copies = cast_to_device(std::vector{weight, head, weight.detach(), weight[1]},
                                     std::nullopt, at::kDouble);
  CHECK((copies[1].is_alias_of(copies[0]) && copies[2].is_alias_of(copies[0]) &&
         !copies[3].is_alias_of(copies[0])));
  CHECK_THAT(copies[1], IsCloseTo(head.to(at::kDouble)));
  CHECK(!copies[2].requires_grad());
  (copies[0].sum() + 2 * copies[1].sum()).backward();
  CHECK_THAT(weight.grad(), IsCloseTo(at::ones({2, 3})));
  CHECK_THAT(head.grad(), IsCloseTo(at::full({3, 2}, 2.0)));
}

TEST_CASE("cast_to_device copies scales, and says what it does not do") {
  const at::Tensor quantized = at::quantize_per_channel(
      at::ones({2, 3}), at::full({2}, 0.5, at::kDouble), at::zeros({2}, at::kLong), 0, at::kQInt8);
  const at::Tensor copy = cast_to_device(quantized, at::kCPU);
  CHECK_THAT(copy, IsCloseTo(quantized));
  CHECK(!copy.q_per_channel_scales().is_alias_of(quantized.q_per_channel_scales()));
  CHECK(!copy.q_per_channel_zero_points().is_alias_of(quantized.q_per_channel_zero_points()));
  if (at::hasMKLDNN()) {
    CHECK(cast_to_device(at::ones({2}).to_mkldnn(), at::kCPU).is_mkldnn());
    CHECK_THAT(
        error_of([] { (void)cast_to_device(at::ones({2}).to_mkldnn(), at::kCPU, at::kDouble); }),
        StartsWith("lovely::cast_to_device: an mkldnn tensor must keep"));
  }
}

}  // namespace
}  // namespace lovely::test
