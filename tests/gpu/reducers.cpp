// Both reducers on a real GPU: their results, and how they treat streams, captures and asserts.
#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>

#include <thread>

#include "gpu/check.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/reduce/cuda/module.hpp"
#include "lovely/device_memory.hpp"
#include "lovely/format/json.hpp"
#include "lovely/summarize.hpp"
#include "support/tensor_samples.hpp"

namespace lovely::gpu {
namespace {

c10::Stream side_stream() {
  return c10::impl::getDeviceGuardImpl(at::kCUDA)->getStreamFromGlobalPool(kGpu);
}

/// Needs a CUDA build of LibTorch, but no GPU.
GPU_CHECK(symbols) {
  expect(detail::exported_stream_getter() != nullptr, "CUDAStream::stream is exported");
  expect(summarize(at::arange(3)).stats->mean() == 1, "a CPU tensor is summarized");
  const std::string& no_driver = detail::cuda_runtime()->driver.failure;
  if (no_driver == "the CUDA driver was not found") {
    fmt::print(
        "LibTorch's NVRTC needs a driver, so it and the driver's symbols were not checked.\n");
    std::exit(failures == 0 ? 77 : 1);
  }
  expect(no_driver.empty(), no_driver);
  const auto nvrtc = detail::load_nvrtc(detail::torch_nvrtc_library());
  expect(!detail::compile_kernels(nvrtc, detail::Scalar::F32, 90).empty(),
         "LibTorch's NVRTC compiles");
}

GPU_CHECK(reducers) {
  test::Random random(1);
  for (const at::ScalarType dtype : test::real_dtypes()) {
    for (int recipe = 0; recipe < test::kRecipes; ++recipe) {
      const size_t count = recipe == 8 ? 5000001 : 30000 + test::pick(random, 100000);
      const at::Tensor flat = test::sample_tensor(dtype, recipe, count, random);
      const at::Tensor t = test::random_view(flat, random);
      const at::Tensor there = flat.view(at::kByte).to(kGpu).view(dtype).as_strided(
          t.sizes(), t.strides(), t.storage_offset());
      const std::vector<test::Exact> values = test::exact_values(t);
      // The ATen reducer counts its bins in another way in this mode.
      at::globalContext().setDeterministicAlgorithms(test::pick(random, 2) == 0, false);
      for (const bool fused : {false, true}) {
        const Summary summary = summarize(there, using_kernel(fused));
        const std::string what =
            fmt::format("{}, recipe {}, {} ({}{}): ", summary.dtype, recipe, summary.reducer,
                        summary.reducer_reason, summary.reason);
        const std::string wrong =
            test::differences(summary.stats.value_or(Stats{}), values, test::aten_tolerances(t));
        expect(wrong.empty(), what + wrong);
        expect(summary.reducer == (fused ? "cuda" : "aten"), what + "the reducer asked for ran");
        expect(to_json(summarize(there, using_kernel(fused))) == to_json(summary),
               what + "deterministic");
      }
    }
  }
}

GPU_CHECK(large) {
  const int64_t count = (int64_t{1} << 32) + 5;
  const at::Tensor t = at::ones({count}, at::device(kGpu).dtype(at::kByte));
  t[count - 1] = 200;
  // The peak only rises, so the smaller bound comes first.
  for (const bool fused : {true, false}) {
    const Summary summary = summarize(t, using_kernel(fused));
    expect(summary.stats &&
               summary.stats->histogram == Histogram{count - 1, 0, 0, 0, 0, 0, 0, 0, 0, 1},
           to_string(summary));
    const DeviceMemory memory = device_memory(kGpu).value();
    expect(memory.peak - memory.allocated <= (fused ? 1 : 32) << 20,
           "scratch: " + to_string(memory));
  }
}

GPU_CHECK(stream) {
  const at::Tensor t = at::zeros({1 << 26}, kGpu);
  expect(summarize(t, using_kernel(true)).reducer == "cuda", "the kernel runs");
  std::thread([&] {
    expect(summarize(t, using_kernel(true)).reducer == "cuda", "and on a new thread");
  }).join();
  const c10::StreamGuard guard(side_stream());
  for (int i = 0; i < 500; ++i) t.add_(1);
  const Summary summary = summarize(t, using_kernel(true));
  expect(summary.stats && summary.stats->min == Number(500),
         "it runs after the stream's work: " + to_string(summary));
}

GPU_CHECK(capture) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const auto begin =
      reinterpret_cast<int (*)(void*, int)>(dlsym(driver, "cuStreamBeginCapture_v2"));
  const auto end = reinterpret_cast<int (*)(void*, void**)>(dlsym(driver, "cuStreamEndCapture"));
  const at::Tensor t = at::ones({100000}, kGpu).add_(1);
  (void)summarize(t);
  const c10::Stream stream = side_stream();
  const c10::StreamGuard guard(stream);
  expect(begin(detail::native_stream(stream), 0) == 0, "the capture begins");
  t.add_(1);
  for (const bool fused : {false, true}) {
    expect(summarize(t, using_kernel(fused)).reason == "a CUDA graph is being captured",
           "the line says so");
    std::thread([&] {
      expect(summarize(t, using_kernel(fused)).stats.has_value(), "another thread reads");
    }).join();
  }
  void* graph = nullptr;
  expect(end(detail::native_stream(stream), &graph) == 0 && graph != nullptr,
         "the capture survives");
}

GPU_CHECK(assert) {
  const at::Tensor t = at::ones({100000}, kGpu);
  (void)summarize(t, using_kernel(true));
  t.index_select(0, at::full({1}, 1 << 30, at::device(kGpu).dtype(at::kLong)));
  for (const bool fused : {true, false}) {
    const Summary summary = summarize(t, using_kernel(fused));
    expect(summary.reason.find("assert") != std::string::npos, to_string(summary));
  }
  std::fflush(stdout);
  std::_Exit(failures);  // Freeing memory would fail now.
}

}  // namespace
}  // namespace lovely::gpu
