// Each feature gives on a GPU what it gives for the same values on the CPU.
#include <ATen/ATen.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "gpu/check.hpp"
#include "lovely/compare.hpp"
#include "lovely/image.hpp"
#include "lovely/layers.hpp"
#include "lovely/lovely.hpp"
#include "lovely/plot.hpp"
#include "lovely/save.hpp"
#include "lovely/table.hpp"

namespace lovely::gpu {
namespace {

std::string without_device(std::string text) {
  for (const std::string word : {" cuda:0", ", device='cuda:0'"}) {
    for (size_t at = text.find(word); at != std::string::npos; at = text.find(word))
      text.erase(at, word.size());
  }
  return text;
}

at::Tensor with_specials(const at::Tensor& t) {
  at::Tensor copy = t.clone();
  copy.view(-1).narrow(0, 77, 3).copy_(at::tensor({NAN, INFINITY, -INFINITY}));
  return copy;
}

/// Each makes a kind of tensor on the device of its argument, which is a float32 matrix.
const std::map<std::string, at::Tensor (*)(const at::Tensor&)> kKinds{
    {"plain", [](const at::Tensor& x) { return x; }},
    {"small", [](const at::Tensor& x) { return x[0].narrow(0, 0, 6); }},
    {"specials", with_specials},
    {"all NaN", [](const at::Tensor& x) { return x * NAN; }},
    {"transposed", [](const at::Tensor& x) { return x.t(); }},
    {"expanded",
     [](const at::Tensor& x) {
       return x.expand({3, -1, -1});
     }},
    {"negative", [](const at::Tensor& x) { return at::_neg_view(x); }},
    {"bool", [](const at::Tensor& x) { return x > 1; }},
    {"int64", [](const at::Tensor& x) { return (x * 1024).to(at::kLong); }},
    {"bfloat16", [](const at::Tensor& x) { return with_specials(x).to(at::kBFloat16); }},
    {"float8", [](const at::Tensor& x) { return x.to(at::kFloat8_e4m3fn); }},
    {"complex", [](const at::Tensor& x) { return at::complex(x, x.flip(0)).conj(); }},
    {"COO", [](const at::Tensor& x) { return x.relu().to_sparse(); }},
    {"CSR", [](const at::Tensor& x) { return x.relu().to_sparse_csr(); }},
    {"quantized",
     [](const at::Tensor& x) { return at::quantize_per_tensor(x, 0.125, 3, at::kQInt8); }},
    {"nested", [](const at::Tensor& x) {
       return at::_nested_tensor_from_tensor_list({x, x.slice(0, 9)});
     }}};

std::string saved_bytes(const at::Tensor& t) {
  const auto path = std::filesystem::temp_directory_path() / "lovely_gpu.safetensors";
  save(t, path);
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  std::filesystem::remove(path);
  return bytes.str();
}

GPU_CHECK(kinds) {
  at::manual_seed(1);
  const at::Tensor x = at::randn({700, 900}) + 0.25;
  for (const auto& [name, make] : kKinds) {
    const at::Tensor here = make(x);
    const at::Tensor there = make(x.to(kGpu));
    for (const bool fused : {false, true}) {
      const OptionsGuard guard(using_kernel(fused));
      expect_same(without_device(to_string(summarize(there))), to_string(summarize(here)), name);
      for (const int bins : {10, 73})
        expect(plot(there, {bins}).counts == plot(here, {bins}).counts, name + ": plot");
    }
    if (here.is_nested()) continue;
    expect(hash(there) == hash(here), name + ": hash");
    if (!here.is_quantized()) expect(saved_bytes(there) == saved_bytes(here), name + ": save");
  }
}

GPU_CHECK(helpers) {
  at::manual_seed(2);
  const at::Tensor here = with_specials(at::rand({3, 90, 120}));
  const at::Tensor there = cast_to_device(std::vector{here}, "cuda")[0];
  expect(there.device() == kGpu && hash(there) == hash(here), "cast_to_device");
  expect_same(without_device(repr(there[0][0].slice(0, 0, 4))), repr(here[0][0].slice(0, 0, 4)),
              "repr");
  expect(to_vector<float>(there[1].t()) == to_vector<float>(here[1].t()), "to_vector");
  expect_same(without_device(to_string(rgb(there))), to_string(rgb(here)), "rgb");
  expect_same(without_device(to_string(chans(there))), to_string(chans(here)), "chans");
  expect(to_string(describe(there)).find("cuda:0") != std::string::npos, "describe");
  expect(device_memory(kGpu).value().allocated >= here.numel() * 4, "device_memory");
  expect(masked_mean_over_active_rows(there[0], there[0].isfinite())
             .cpu()
             .allclose(masked_mean_over_active_rows(here[0], here[0].isfinite())),
         "masked_mean_over_active_rows");
  expect(prepare_for_safe_division(there[1]).cpu().allclose(prepare_for_safe_division(here[1])),
         "prepare_for_safe_division");

  std::vector<at::Tensor> tensors;
  for (int64_t i = 0; i < 200; ++i) tensors.push_back(at::randn({1 + i * i * 7}) + 1);
  const Table ours = table(cast_to_device(tensors, kGpu));
  const Table right = table(tensors);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Stats& found = ours.rows.at(i).summary.stats.value();
    const Stats& wanted = *right.rows[i].summary.stats;
    expect(found.min == wanted.min && found.max == wanted.max &&
               found.histogram == wanted.histogram &&
               std::abs(*found.mean() - *wanted.mean()) < 1e-6,
           "table: " + to_string(ours.rows[i].summary));
  }
}

GPU_CHECK(shared_waits) {
  at::manual_seed(3);
  std::vector<at::Tensor> first;
  std::vector<at::Tensor> second;
  for (const int64_t count : {7, 5000, 1 << 26}) {
    first.push_back(at::randn({count}));
    second.push_back(first.back().clone());
    second.back()[3].add_(1);
  }
  const std::vector<at::Tensor> there = cast_to_device(first, kGpu);
  const ContainerComparison both = compare(there, cast_to_device(second, kGpu));
  expect(both.differing.size() == 3, "compare: " + to_string(both));
  for (const Comparison& pair : both.differing)
    expect(pair.mismatches == 1 && pair.worst_absolute.value().index[0] == 3, to_string(pair));

  LayerOptions options;
  options.every_operator = true;
  const LayerTracer tracer(options);
  for (const at::Tensor& t : there) t.log();
  const LayerReport report = tracer.report();
  for (size_t i = 0; i < there.size(); ++i) {
    const Stats& found = report.rows.at(i).output.stats.value();
    const Stats wanted = summarize(there[i].log()).stats.value();
    expect(found.nan == wanted.nan && found.min == wanted.min &&
               std::abs(*found.stddev() / *wanted.stddev() - 1) < 1e-5,
           "the layers: " + to_string(report));
  }
}

}  // namespace
}  // namespace lovely::gpu
