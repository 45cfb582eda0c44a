// What users stored with a release opens, whole, in every later one. See ../stored/README.md.
#include "files/folder.hpp"
#include "lovely/divergence.hpp"
#include "lovely/watch.hpp"

namespace lovely::test {
namespace {

const fs::path kStored = LOVELY_STORED;

TEST_CASE("Tensor files of the release 0.2 open") {
  const Named saved{{"z.weight", at::arange(6.0).view({2, 3})},
                    {"a", at::arange(3)},
                    {"half", at::full({2}, 0.5, at::kBFloat16)},
                    {"flag", at::ones({}, at::kBool)}};
  const TensorFile file = load(kStored / "tensors.safetensors");
  CHECK((names_of(file) == "z.weight a half flag " && compare(file, saved, {0, 0})));
  CHECK_THAT(to_json(file), EndsWith(R"("metadata":{"format":"pt"},"skipped":[]})"));
  CHECK(load(kStored / "array.npy").at("").equal(saved["z.weight"].t()));
}

TEST_CASE("A recording of the release 0.2 still checks a port") {
  const TensorFile reference = load(kStored / "recording.safetensors");
  const at::Tensor weight = at::arange(24.0).view({6, 4}).sin();
  const auto report = [&](const at::Tensor& bias) {
    const DivergenceTracer tracer(reference);
    at::linear(reference.at("input.0"), weight, bias).tanh();
    return tracer.report();
  };
  CHECK(report(at::arange(6.0).cos()));
  const Divergence without_bias = report({});
  CHECK(without_bias.first == "0");
  CHECK_THAT(c10::Join("\n", without_bias.hints), ContainsSubstring("0.bias"));
}

/// Whether `now` has each key of one line of `stored` with its value, but for the time.
void check_has_all_of(const std::string& now, const std::string& stored) {
  std::istringstream members(stored);
  for (std::string member; std::getline(members, member, ',');) {
    member = member.substr(0, member.find_last_not_of("}\n") + 1);
    if (member.rfind("\"time\"", 0) != 0) CHECK_THAT(now, ContainsSubstring(member));
  }
}

TEST_CASE("Summaries and logs have all that those of the release 0.2 have") {
  check_has_all_of(to_json(summarize(at::arange(1.0, 4.0).requires_grad_())),
                   bytes_in(kStored / "summary.json"));

  const Folder folder;
  const std::string old = bytes_in(kStored / "watch.jsonl");
  Watch watch({"", folder.with("log", old)});
  watch.add(0, "loss", 2.5);
  watch.add(0, "hidden", at::arange(6.0).view({2, 3}));
  watch.add(1, "loss", kNan);
  const std::string log = bytes_in(folder / "log");
  REQUIRE_THAT(log, StartsWith(old));
  std::istringstream old_lines(old);
  std::istringstream new_lines(log.substr(old.size()));
  for (std::string stored, now; std::getline(old_lines, stored);) {
    REQUIRE(std::getline(new_lines, now));
    check_has_all_of(now, stored);
  }
}

}  // namespace
}  // namespace lovely::test
