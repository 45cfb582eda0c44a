// Users store this JSON, so a release may add keys, but changes and removes none.
#include "lovely/graph.hpp"
#include "lovely/table.hpp"
#include "lovely/trace.hpp"
#include "lovely/types/shards.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

/// The members of a JSON object, each as the text of its value.
std::map<std::string, std::string> json_members(const std::string& object) {
  std::map<std::string, std::string> members;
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
std::string first_json_item(const std::string& array) { return array.substr(1, array.size() - 2); }

/// Later releases may add keys. A value of "*" stands for any.
std::map<std::string, std::string> check_json(const std::string& actual,
                                              const std::string& expected) {
  std::map<std::string, std::string> members = json_members(actual);
  for (const auto& [key, value] : json_members(expected)) {
    CAPTURE(key, actual);
    REQUIRE(members.count(key) == 1);
    CHECK((value == R"("*")" || members[key] == value));
  }
  return members;
}

TEST_CASE("The JSON keys of summaries and descriptions stay") {
  const Summary summary = summarize(at::arange(100));
  const auto json = check_json(
      to_json(summarize(at::arange(1.0, 4.0).requires_grad_())),
      R"({"version":1,"shape":[3],"names":null,"dtype":"float32","layout":"strided",)"
      R"("device":"cpu","batched":false,"numel":3,"nnz":null,"nbytes":12,"state":"readable",)"
      R"("reason":null,"stats":"*","values":[1.0,2.0,3.0],"repr":null,"requires_grad":true,)"
      R"("grad_state":"none","grad":null,"grad_fn":null,"slices":[],"omitted_slices":0})");
  check_json(json.at("stats"), R"({"finite":3,"nan":0,"pos_inf":0,"neg_inf":0,"zeros":0,"min":1.0,)"
                               R"("max":3.0,"mean":2.0,"std":1.0,"histogram":null})");
  check_json(to_json(*summary.stats), R"({"histogram":[10,10,10,10,10,10,10,10,10,10]})");
  const at::Tensor t = at::arange(4).view({2, 2});
  check_json(to_json(describe(t)),
             R"({"version":1,"defined":true,"unreadable_reason":null,"shape":[2,2],)"
             R"("strides":[2,1],"storage_offset":0,"dim":2,"numel":4,"dtype":"int64",)"
             R"("element_size":8,"logical_bytes":32,"storage_bytes":32,"storage_share":1.0,)"
             R"("data_ptr":"*","device":"cpu","layout":"strided",)"
             R"("memory_format":"contiguous_format","is_contiguous":true,"is_view":true,)"
             R"("is_pinned":false,"is_conj":false,"is_neg":false,"is_complex":false,)"
             R"("is_floating_point":false,"requires_grad":false,"is_leaf":true})");
  check_json(to_json(DeviceMemory{1, 2, 3}),
             R"({"version":1,"allocated":1,"peak":2,"reserved":3})");
}

TEST_CASE("The JSON keys of comparisons stay") {
  const at::Tensor t = at::arange(1.0, 3.0);
  const Comparison result = compare(t.mul(2), t, {0.5, 0.25});
  const auto json = check_json(
      to_json(result),
      R"({"version":1,"close":false,"name":null,"problem":null,"rtol":0.5,"atol":0.25,)"
      R"("compared":2,"mismatches":2,"nan_mismatches":0,"inf_mismatches":0,"worst_absolute":"*",)"
      R"("worst_relative":"*","actual":"*","expected":"*"})");
  check_json(json.at("worst_absolute"), R"({"error":2.0,"index":[1],"actual":4.0,"expected":2.0})");
  check_json(json.at("worst_relative"), R"({"error":1.0,"index":[0],"actual":2.0,"expected":1.0})");

  const std::map<std::string, at::Tensor> saved{{"weight", t}, {"bias", t}};
  const ContainerComparison all =
      compare(std::map<std::string, at::Tensor>{{"weight", at::ones({2})}}, saved);
  const auto keys = check_json(to_json(all), R"({"version":1,"close":false,"missing":["bias"],)"
                                             R"("extra":[],"compared":1,"differing":"*"})");
  check_json(first_json_item(keys.at("differing")), R"({"name":"weight","mismatches":1})");
}

TEST_CASE("The JSON keys of tables and graphs stay") {
  const Table table = lovely::table(std::map<std::string, at::Tensor>{{"weight", at::ones({2})}});
  const auto rows =
      check_json(to_json(table), R"({"version":1,"rows":"*","omitted_rows":0,)"
                                 R"("has_gradients":false,"total_elements":2,"total_bytes":8})");
  check_json(first_json_item(rows.at("rows")), R"({"name":"weight","tied_to":null,"summary":"*"})");

  const at::Tensor y = at::ones({}).requires_grad_().exp();
  const auto nodes = check_json(to_json(graph(y, {1})),
                                R"({"version":1,"root":"*","nodes":"*","omitted_nodes":1})");
  check_json(first_json_item(nodes.at("nodes")),
             R"({"name":"ExpBackward0","depth":0,"leaf":null,"same_as":null,"is_cut":true})");
}

TEST_CASE("The JSON keys of findings and shards stay") {
  const at::Tensor zero = at::full({1}, 0.0);
  const NanTracer tracer;
  zero.log().mul(zero);
  const NanFinding finding = tracer.first().value();
  const auto json = check_json(to_json(finding),
                               R"({"version":1,"is_inf":false,"from_outside":false,"call":"*",)"
                               R"("output":"result","index":[0],"inf_source":"*","before":"*"})");
  const auto call = check_json(json.at("call"), R"({"op":"aten::mul","backward_node":null,)"
                                                R"("forward_op":null,"inputs":"*","outputs":"*"})");
  check_json(first_json_item(call.at("outputs")), R"({"name":"result","summary":"*"})");
  check_json(json.at("inf_source"), R"({"op":"aten::log"})");
  const ShardSummary whole{summarize(at::full({11}, NAN)), 1, {0}, {}};
  check_json(to_json(whole),
             R"({"version":1,"shape":[11],"ranks":1,"nan_ranks":[0],"inf_ranks":[]})");
}

}  // namespace
}  // namespace lovely::test
