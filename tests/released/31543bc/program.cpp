// Uses every public header, function and macro of the release 31543bc. Never edit this file.
#include <ATen/ops/_nested_tensor_from_tensor_list.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/quantize_per_tensor.h>
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <lovely/cast.hpp>
#include <lovely/catch2.hpp>
#include <lovely/collect.hpp>
#include <lovely/compare.hpp>
#include <lovely/dbg.hpp>
#include <lovely/debugger.hpp>
#include <lovely/describe.hpp>
#include <lovely/description.hpp>
#include <lovely/device_memory.hpp>
#include <lovely/format/ansi.hpp>
#include <lovely/format/json.hpp>
#include <lovely/format/output.hpp>
#include <lovely/format/theme.hpp>
#include <lovely/graph.hpp>
#include <lovely/hash.hpp>
#include <lovely/image.hpp>
#include <lovely/lovely.hpp>
#include <lovely/masked.hpp>
#include <lovely/members.hpp>
#include <lovely/meta_assignment.hpp>
#include <lovely/number.hpp>
#include <lovely/options.hpp>
#include <lovely/plot.hpp>
#include <lovely/repr.hpp>
#include <lovely/safe_division.hpp>
#include <lovely/shards.hpp>
#include <lovely/split.hpp>
#include <lovely/stats.hpp>
#include <lovely/summarize.hpp>
#include <lovely/summary.hpp>
#include <lovely/table.hpp>
#include <lovely/to_vector.hpp>
#include <lovely/trace.hpp>
#include <map>
#include <memory>
#include <sstream>

#if defined(RELEASED_WITH_PNG)
#include <lovely/png.hpp>
#endif

#if !__has_include(<lovely/implementation.hpp>) || !__has_include(<lovely/png.hpp>) || \
    !__has_include(<lovely/debugger/lovely_gdb.py>) ||                                 \
    !__has_include(<lovely/debugger/lovely_lldb.py>)
#error "a released file is gone"
#endif

namespace released_31543bc {

struct Batch {
  at::Tensor tokens;
  at::Tensor mask;
};

}  // namespace released_31543bc

template <>
struct lovely::Members<released_31543bc::Batch> {
  static constexpr std::tuple list{std::pair{"tokens", &released_31543bc::Batch::tokens},
                                   std::pair{"mask", &released_31543bc::Batch::mask}};
};

namespace released_31543bc {

namespace lv = lovely;
using std::optional;
using std::string;
using std::vector;
using Sizes = vector<int64_t>;
using Kind = lv::Number::Kind;

/// The members of a JSON object, each as the text of its value.
std::map<string, string> members_of(const string& object) {
  std::map<string, string> members;
  int depth = 0;
  bool in_string = false;
  size_t start = 1;
  for (size_t i = 0; i < object.size(); ++i) {
    const char c = object[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (depth == 1 && (c == ',' || c == '}')) {
      const size_t colon = object.find("\":", start);
      members[object.substr(start + 1, colon - start - 1)] =
          object.substr(colon + 2, i - colon - 2);
      start = i + 1;
    }
    depth += (c == '{' || c == '[' ? 1 : 0) - (c == '}' || c == ']' ? 1 : 0);
  }
  return members;
}

/// The first object of a JSON array, or more if others follow.
string first_of(const string& array) { return array.substr(1, array.size() - 2); }

/// Later releases may add keys. A value of "*" stands for any.
std::map<string, string> check_json(const string& actual, const string& expected) {
  std::map<string, string> members = members_of(actual);
  for (const auto& [key, value] : members_of(expected)) {
    CAPTURE(key, actual);
    REQUIRE(members.count(key) == 1);
    CHECK((value == R"("*")" || members[key] == value));
  }
  return members;
}

/// The text of a result, which all three ways of printing must agree on.
template <class Result>
string text_of(const Result& result) {
  std::ostringstream stream;
  stream << result;
  CHECK(stream.str() == lv::to_string(result));
  CHECK(fmt::format("{}", result) == stream.str());
  return stream.str();
}

bool has(const string& text, const string& part) { return text.find(part) != string::npos; }

TEST_CASE("Summaries, statistics and numbers") {
  const lv::Summary summary = lv::summarize(at::arange(100));
  CHECK(text_of(summary) == "tensor[100] i64 x∈[0 |██████████| 99] μ=49.500 σ=29.011");
  const lv::Stats twice = lv::merge(*summary.stats, *summary.stats);
  CHECK((twice.finite == 200 && twice.mean() == 49.5 && twice.stddev() > 28.9));
  CHECK(text_of(*summary.stats) == "x∈[0 |██████████| 99] μ=49.500 σ=29.011");
  CHECK(text_of(*twice.max) == "99");
  CHECK((twice.max->kind() == Kind::Signed && twice.max->as<int>() == 99));
  CHECK((*twice.min == lv::Number() && *twice.max != lv::Number(1.5)));

  const auto json = check_json(
      lv::to_json(lv::summarize(at::arange(1.0, 4.0).requires_grad_())),
      R"({"version":1,"shape":[3],"names":null,"dtype":"float32","layout":"strided",)"
      R"("device":"cpu","batched":false,"numel":3,"nnz":null,"nbytes":12,"state":"readable",)"
      R"("reason":null,"stats":"*","values":[1.0,2.0,3.0],"repr":null,"requires_grad":true,)"
      R"("grad_state":"none","grad":null,"grad_fn":null,"slices":[],"omitted_slices":0})");
  check_json(json.at("stats"), R"({"finite":3,"nan":0,"pos_inf":0,"neg_inf":0,"zeros":0,"min":1.0,)"
                               R"("max":3.0,"mean":2.0,"std":1.0,"histogram":null})");
  check_json(lv::to_json(*summary.stats), R"({"histogram":[10,10,10,10,10,10,10,10,10,10]})");
}

TEST_CASE("Options and formatters") {
  const at::Tensor half = at::full({}, 0.5);
  lv::set_default_options({.precision = 1});
  CHECK(text_of(lv::summarize(half)) == "tensor 0.5");
  CHECK(text_of(lv::summarize(half, {.depth = 1})) == "tensor 0.500");
  {
    const lv::OptionsGuard guard({.precision = 2});
    CHECK(lv::default_options().precision == 2);
  }
  lv::set_default_options({});
  const lv::Summary json = lv::summarize(half, {.formatter = lv::JsonFormatter{}});
  CHECK(text_of(json) == lv::JsonFormatter{}(json));
  const lv::Summary nan = lv::summarize(at::full({11}, NAN), {.color = true});
  CHECK(lv::AnsiFormatter{}(nan) == "tensor[11] \x1b[31mNaN!\x1b[0m");
  CHECK(lv::AnsiFormatter{lv::Theme::blank()}(nan) == "tensor[11] NaN!");
  CHECK_THROWS_AS(lv::summarize(half, {.precision = -1}), c10::Error);

  std::ostringstream captured;
  std::streambuf* before = std::cerr.rdbuf(captured.rdbuf());
  const bool is_same = &LOVELY_DBG(half) == &half;
  std::cerr.rdbuf(before);
  CHECK((is_same && has(captured.str(), "] half = tensor 0.500\n")));
  CHECK(string(lovely_debug_text(half.unsafeGetTensorImpl(), 1, 0, 0)) == "tensor(0.5000)");
}

// These come from Python's xxhash, over the bytes that the manual specifies.
TEST_CASE("Hash values") {
  const at::Tensor t = at::arange(6.0);
  CHECK(lv::hash_tensor_data(at::empty({0, 3})) == 0xef46db3751d8e999);
  CHECK(lv::hash_tensor_data(t) == 0xc6b5d45f06894866);
  CHECK(lv::hash_tensor_data(at::arange(100)) == 0xaad8c0957d0253a9);
  CHECK(lv::hash(t.view({2, 3})) == 0x851852bc844b6f6e);
  CHECK(lv::hash(t.view({2, 3}).t().contiguous().t()) == 0x851852bc844b6f6e);
  CHECK(lv::hash(t.view({2, 3}).to_sparse()) == 0x851852bc844b6f6e);
  CHECK(lv::hash(at::arange(100)) == 0xcb53de3f11850f09);
  CHECK(lv::hash(at::ones({}, at::kBool)) == 0x7ec01f3854f95e5d);
  CHECK(lv::hash(at::_nested_tensor_from_tensor_list(t.split_with_sizes({2, 4}))) ==
        0x8756c40fb95cebfd);
  CHECK(lv::hash(at::quantize_per_tensor(t, 0.5, 3, at::kQInt8)) == 0x6e11c0633e53e4bc);
  string others;
  for (const at::ScalarType dtype :
       {at::kDouble, at::kHalf, at::kBFloat16, at::kFloat8_e5m2, at::kFloat8_e4m3fn, at::kInt,
        at::kShort, at::kChar, at::kByte, at::kComplexFloat, at::kComplexDouble}) {
    others += fmt::format("{:016x} ", lv::hash(t.to(dtype)));
  }
  CHECK(others ==
        "059411054537edb6 a54c9b4985fd4849 d2c3ec75fc5112e2 401c3d1f6036fb19 cb29f2440fd56571 "
        "71fa8e03f818dc50 1b8befb78cbbd821 021300f517131b29 d2b6e2c18c640347 83e8759de857738c "
        "5a8d268a320b1b74 ");
}

TEST_CASE("Values and memory") {
  const at::Tensor t = at::arange(4).view({2, 2});
  CHECK(lv::to_vector<int>(t.t()) == vector<int>{0, 2, 1, 3});
  CHECK(lv::repr(t[0]) == "tensor([0, 1])");
  CHECK(lv::repr(t[1].div(4), {.precision = 2}) == "tensor([0.50, 0.75])");
  CHECK(has(text_of(lv::describe(t)), "strides         [2, 1]\n"));
  check_json(lv::to_json(lv::describe(t)),
             R"({"version":1,"defined":true,"unreadable_reason":null,"shape":[2,2],)"
             R"("strides":[2,1],"storage_offset":0,"dim":2,"numel":4,"dtype":"int64",)"
             R"("element_size":8,"logical_bytes":32,"storage_bytes":32,"storage_share":1.0,)"
             R"("data_ptr":"*","device":"cpu","layout":"strided",)"
             R"("memory_format":"contiguous_format","is_contiguous":true,"is_view":true,)"
             R"("is_pinned":false,"is_conj":false,"is_neg":false,"is_complex":false,)"
             R"("is_floating_point":false,"requires_grad":false,"is_leaf":true})");
  CHECK(lv::device_memory(at::kCPU) == std::nullopt);
  CHECK(text_of(lv::DeviceMemory{1, 2, 3}) == "allocated=1 B peak=2 B reserved=3 B");
  check_json(lv::to_json(lv::DeviceMemory{1, 2, 3}),
             R"({"version":1,"allocated":1,"peak":2,"reserved":3})");
}

TEST_CASE("Tensor helpers") {
  const Batch batch{at::arange(4.0).view({2, 2}), at::ones({2, 2}, at::kBool)};
  const Batch copy = lv::cast_to_device(batch, "meta", at::kHalf);
  CHECK(lv::collect_devices(copy) == std::unordered_set<c10::Device>{at::kMeta});
  CHECK(lv::collect_floating_point_dtypes(copy) == std::unordered_set<c10::ScalarType>{at::kHalf});
  CHECK(lv::cast_to_device(batch.mask, at::kCPU).is_cpu());
  CHECK(lv::cast_to_device(batch.mask, c10::Device(at::kMeta)).is_meta());
  CHECK(lv::cast_to_device(batch.mask, optional<string>("meta")).is_meta());
  CHECK(lv::cast_to_device(batch.tokens, std::nullopt, at::kDouble).scalar_type() == at::kDouble);
  CHECK(lv::cast_to_device(batch.tokens, {}).is_cpu());
  CHECK_THROWS_AS(lv::cast_to_device(batch, 99), c10::Error);
  CHECK(lv::split_2d(batch.tokens).size() == 1);
  CHECK(lv::split_2d(batch.tokens, 1, std::nullopt).size() == 2);
  CHECK(lv::masked_mean_over_active_rows(batch.tokens, batch.mask).item<double>() == 1.5);
  CHECK(lv::prepare_for_safe_division(batch.tokens).min().item<double>() == 300 * 0x1p-23);
  CHECK(lv::prepare_for_safe_division(batch.tokens, 1).min().item<double>() == 3 * 0x1p-23);
  const at::Tensor late = at::empty({2}, at::kMeta);
  const lv::MetaDataAssignmentGuard guard;
  late.set_data(at::ones({2}));
  CHECK(late.is_cpu());
}

/// All that lovely asks of a module.
struct Module {
  struct Item {
    string name;
    at::Tensor value;
  };
  vector<Item> named_parameters() const { return {{"weight", weight}}; }
  vector<Item> named_buffers() const { return {}; }
  at::Tensor weight = at::ones({2});
};

TEST_CASE("compare") {
  const at::Tensor t = at::arange(1.0, 3.0);
  const lv::Comparison result = lv::compare(t.mul(2), t, {.rtol = 0.5, .atol = 0.25});
  CHECK((!result && has(text_of(result), "not close: 2 of 2 differ")));
  const auto json = check_json(
      lv::to_json(result),
      R"({"version":1,"close":false,"name":null,"problem":null,"rtol":0.5,"atol":0.25,)"
      R"("compared":2,"mismatches":2,"nan_mismatches":0,"inf_mismatches":0,"worst_absolute":"*",)"
      R"("worst_relative":"*","actual":"*","expected":"*"})");
  check_json(json.at("worst_absolute"), R"({"error":2.0,"index":[1],"actual":4.0,"expected":2.0})");
  check_json(json.at("worst_relative"), R"({"error":1.0,"index":[0],"actual":2.0,"expected":1.0})");

  const std::map<string, at::Tensor> saved{{"weight", t}, {"bias", t}};
  const lv::ContainerComparison all = lv::compare(std::make_shared<Module>(), saved);
  CHECK((!all && has(text_of(all), "missing: bias")));
  const auto keys = check_json(lv::to_json(all), R"({"version":1,"close":false,"missing":["bias"],)"
                                                 R"("extra":[],"compared":1,"differing":"*"})");
  check_json(first_of(keys.at("differing")), R"({"name":"weight","mismatches":1})");
  CHECK(lv::compare(saved, saved, {.equal_nan = true}));
  CHECK_THAT(t, lv::IsCloseTo(t));
  CHECK_THAT(vector{t.add(0.5)}, lv::IsCloseTo(vector{t}, {.atol = 1}));
  const lv::IsCloseTo<at::Tensor> matcher(t);
  CHECK((!matcher.match(t.mul(2)) && has(matcher.describe(), "2 of 2 differ")));
  CHECK(Catch::StringMaker<at::Tensor>::convert(t[0]) == "tensor 1.000");
}

TEST_CASE("table and graph") {
  const lv::Table table = lv::table(Module(), {.contains = "weight"});
  CHECK(has(text_of(table), "total: 2 elements"));
  CHECK(lv::table(Batch{at::ones({1}), at::ones({1})}).rows.at(1).name == "mask");
  const auto rows = check_json(lv::to_json(table),
                               R"({"version":1,"rows":"*","omitted_rows":0,)"
                               R"("has_gradients":false,"total_elements":2,"total_bytes":8})");
  check_json(first_of(rows.at("rows")), R"({"name":"weight","tied_to":null,"summary":"*"})");

  const at::Tensor y = at::ones({}).requires_grad_().exp();
  CHECK(has(text_of(lv::graph(y)), "└─ExpBackward0\n"));
  const auto nodes = check_json(lv::to_json(lv::graph(y, {.max_nodes = 1})),
                                R"({"version":1,"root":"*","nodes":"*","omitted_nodes":1})");
  check_json(first_of(nodes.at("nodes")),
             R"({"name":"ExpBackward0","depth":0,"leaf":null,"same_as":null,"is_cut":true})");
}

TEST_CASE("The tracer") {
  const at::Tensor zero = at::full({1}, 0.0);
  int findings = 0;
  lv::NanTracer tracer({.history = 1, .on_finding = [&](const lv::NanFinding&) { ++findings; }});
  {
    const lv::NanTracer::Exempt exempt;
    zero.div(zero);
  }
  tracer.check();
  zero.log().mul(zero);
  const lv::NanFinding finding = tracer.first().value();
  CHECK((findings == 1 && has(text_of(finding), "NaN made by aten::mul")));
  CHECK_THROWS_AS(tracer.check(), c10::Error);
  const auto json = check_json(lv::to_json(finding),
                               R"({"version":1,"is_inf":false,"from_outside":false,"call":"*",)"
                               R"("output":"result","index":[0],"inf_source":"*","before":"*"})");
  const auto call = check_json(json.at("call"), R"({"op":"aten::mul","backward_node":null,)"
                                                R"("forward_op":null,"inputs":"*","outputs":"*"})");
  check_json(first_of(call.at("outputs")), R"({"name":"result","summary":"*"})");
  check_json(json.at("inf_source"), R"({"op":"aten::log"})");
  tracer.reset();
  CHECK(!tracer.first());
}

/// All that lovely asks of a process group, for one rank.
struct LoneRank {
  // NOLINTBEGIN(readability-identifier-naming): these are LibTorch's names.
  int getSize() const { return 1; }
  string getBackendName() const { return "lone"; }
  // NOLINTEND(readability-identifier-naming)
  const LoneRank* allgather(vector<vector<at::Tensor>>& all, vector<at::Tensor>& own) const {
    all[0][0].copy_(own[0]);
    return this;
  }
  void wait() const {}
};

TEST_CASE("Shards") {
  const auto group = std::make_shared<LoneRank>();
  const lv::ShardSummary whole = lv::summarize_shards(at::full({11}, NAN), group);
  CHECK(text_of(whole) == "tensor[11] NaN! (NaN on rank 0)");
  check_json(lv::to_json(whole),
             R"({"version":1,"shape":[11],"ranks":1,"nan_ranks":[0],"inf_ranks":[]})");
  CHECK(text_of(lv::summarize_shards(at::ones({1}), group, {.precision = 1})) == "tensor[1] [1.0]");
}

TEST_CASE("Pictures") {
  const at::Tensor t = at::arange(12.0).view({3, 2, 2}).div(11);
  CHECK(has(text_of(lv::plot(t)), "tallest bar 1"));
  CHECK(lv::plot(t, {.bins = 2}).counts == Sizes{6, 6});
  CHECK(lv::rgb(t).pixels().sizes() == Sizes{2, 2, 3});
  CHECK(lv::rgb(t, {.zoom = 2}).pixels().sizes() == Sizes{4, 4, 3});
  CHECK(has(text_of(lv::chans(t)), "-1.000 ["));
  const lv::Image image = lv::chans(t[0], {.range = std::pair(0.0, 2.0)});
  CHECK(has(text_of(image), "] 2.000"));
#if defined(RELEASED_WITH_PNG)
  const auto path = std::filesystem::temp_directory_path() / fmt::format("lovely-{}.png", getpid());
  lv::save_png(image, path);
  CHECK(std::filesystem::remove(path));
#endif
}

// Programs call these only to warm up, to time them or to see them throw, and drop the result.
TEST_CASE("Results may be dropped") {
  const at::Tensor t = at::ones({3, 2, 2});
  const auto drop_all = [&] {
    lv::summarize(t);
    lv::summarize(t, {});
    lv::to_string(lv::summarize(t));
    lv::to_json(lv::summarize(t));
    lv::describe(t);
    lv::repr(t);
    lv::to_vector<float>(t);
    lv::hash(t);
    lv::hash_tensor_data(t);
    lv::device_memory(at::kCPU);
    lv::cast_to_device(t, "cpu");
    lv::collect_devices(t);
    lv::collect_floating_point_dtypes(t);
    lv::split_2d(t);
    lv::masked_mean_over_active_rows(t[0], t[0]);
    lv::prepare_for_safe_division(t);
    lv::compare(t, t);
    lv::compare(vector{t}, vector{t});
    lv::table(vector{t});
    lv::graph(t);
    lv::plot(t);
    lv::rgb(t);
    lv::chans(t);
    lv::summarize_shards(t, std::make_shared<LoneRank>());
    LOVELY_DBG(t[0][0][0]);
  };
  CHECK_NOTHROW(drop_all());
}

}  // namespace released_31543bc
