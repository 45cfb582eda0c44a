// The launch path, through a fake driver that runs the kernels on CPU threads.
#include <functional>

#include "cuda/emulator.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/plot.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

namespace api = detail::cuda_api;
namespace kernel = detail::cuda_kernel;

/// While alive, the stand-in device passes for a CUDA device.
struct FakeCuda {
  FakeCuda();
  ~FakeCuda() { detail::fake_runtime() = nullptr; }

  api::Runtime runtime;
  /// The one call that fails, and the calls so far.
  std::string failing;
  std::map<std::string, int> calls;
  int capture_status = 0;
  int capture_mode = 0;
  int pushed = 0;
  int scalar = -1;
  std::string target;
  char stream = 0;
  char context = 0;
  std::array<char, 2> kernels{};
  std::string misuse;
  /// Stands for a card or a compiler that gets the kernel wrong.
  std::function<void(kernel::Partial&)> corrupt;
};

FakeCuda* cuda = nullptr;

int status_of(const char* call) {
  ++cuda->calls[call];
  return cuda->failing == call ? 700 : 0;
}

int launch_kernel(api::Handle function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                  unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                  api::Handle stream, void** arguments, void** extra) {
  if (stream != &cuda->stream) cuda->misuse += "wrong stream; ";
  if (cuda->pushed != 1) cuda->misuse += "no context; ";
  if (cuda->capture_mode != api::kCaptureModeRelaxed) cuda->misuse += "would break a capture; ";
  if (grid_y * grid_z * block_y * block_z != 1 || shared != 0 || extra != nullptr)
    cuda->misuse += "odd launch; ";
  if (const int status = status_of("cuLaunchKernel")) return status;
  emulate(
      {cuda->scalar, blocks, threads, *static_cast<kernel::Array*>(arguments[0]),
       *static_cast<kernel::Partial**>(arguments[1]),
       function == &cuda->kernels[0] ? nullptr : static_cast<kernel::GivenEdges*>(arguments[2])});
  if (cuda->corrupt) cuda->corrupt(**static_cast<kernel::Partial**>(arguments[1]));
  return 0;
}

api::Driver fake_driver() {
  api::Driver driver;
  driver.cuCtxPushCurrent_v2 = [](api::Handle context) {
    if (context != &cuda->context) cuda->misuse += "wrong context; ";
    cuda->pushed += cuda->failing == "cuCtxPushCurrent" ? 0 : 1;
    return status_of("cuCtxPushCurrent");
  };
  driver.cuCtxPopCurrent_v2 = [](api::Handle*) { return --cuda->pushed, 0; };
  driver.cuDeviceGet = [](int* device, int index) {
    return *device = index, status_of("cuDeviceGet");
  };
  driver.cuDeviceGetAttribute = [](int* value, int which, int) {
    return *value = which == api::kComputeCapabilityMajor ? 8
                    : which == api::kMultiprocessorCount  ? 1
                                                          : 6,
           status_of("cuDeviceGetAttribute");
  };
  driver.cuDevicePrimaryCtxRetain = [](api::Handle* context, int) {
    return *context = &cuda->context, status_of("cuDevicePrimaryCtxRetain");
  };
  driver.cuGetErrorString = [](int, const char** text) { return *text = "on purpose", 0; };
  driver.cuLaunchKernel = launch_kernel;
  driver.cuModuleGetFunction = [](api::Handle* function, api::Handle, const char* name) {
    *function = &cuda->kernels.at(name == std::string("lovely_scan") ? 0 : 1);
    return status_of("cuModuleGetFunction");
  };
  driver.cuModuleLoadData = [](api::Handle*, const void*) { return status_of("cuModuleLoadData"); };
  driver.cuStreamIsCapturing = [](api::Handle stream, int* status) {
    *status = stream == &cuda->stream ? cuda->capture_status : 0;
    return cuda->failing == "cuStreamIsCapturing" ? api::kErrorCaptureImplicit : 0;
  };
  driver.cuThreadExchangeStreamCaptureMode = [](int* mode) {
    return std::swap(*mode, cuda->capture_mode), 0;
  };
  return driver;
}

api::Nvrtc fake_nvrtc() {
  if (cuda->failing == "NVRTC was not found") return detail::load_nvrtc(nullptr);
  api::Nvrtc nvrtc;
  nvrtc.nvrtcCreateProgram = [](api::Handle*, const char* source, const char*, int,
                                const char* const*, const char* const*) {
    cuda->scalar = std::stoi(std::strstr(source, "#define SCALAR") + 14);
    return status_of("nvrtcCreateProgram");
  };
  nvrtc.nvrtcCompileProgram = [](api::Handle, int, const char* const* options) {
    return cuda->target = options[0], status_of("could not compile");
  };
  nvrtc.nvrtcDestroyProgram = [](api::Handle*) { return 0; };
  nvrtc.nvrtcGetCUBINSize =
      nvrtc.nvrtcGetProgramLogSize = [](api::Handle, size_t* size) { return *size = 4, 0; };
  nvrtc.nvrtcGetCUBIN = nvrtc.nvrtcGetProgramLog = [](api::Handle, char* text) {
    return std::memcpy(text, "log", 4), 0;
  };
  return nvrtc;
}

FakeCuda::FakeCuda() {
  cuda = this;
  runtime.device_type = at::kPrivateUse1;
  runtime.driver = fake_driver();
  runtime.load_nvrtc = fake_nvrtc;
  runtime.native_stream = [this](c10::Stream) { return &stream; };
  detail::fake_runtime() = &runtime;
}

Options with_kernel() {
  Options options;
  options.cuda_kernel = true;
  return options;
}

TEST_CASE("The fused kernel takes two launches, one read and little scratch") {
  Random random(41);
  for (const at::ScalarType dtype : {at::kFloat, at::kLong, at::kBFloat16}) {
    FakeCuda fake;
    const at::Tensor t =
        sample_tensor(dtype, 8, 20000, random).view({100, 200}).t().slice(0, 1).expand({3, -1, -1});
    (void)summarize(on_fake_device(t), with_kernel());  // The first use has a self-check.
    fake.calls["cuLaunchKernel"] = 0;
    const at::Tensor there = on_fake_device(t);
    const Summary summary = summarize(there, with_kernel());
    CHECK(summary.reducer == "cuda");
    CHECK(differences(summary, t, aten_tolerances(t)) == kNone);
    CHECK(fake_device().host_reads == 1);
    CHECK(fake_device().peak - fake_device().allocated < 1024);
    CHECK(fake.calls["cuLaunchKernel"] == 2);

    Options brief = with_kernel();
    brief.show_histogram = false;
    CHECK(summarize(there, brief).stats->mean() == summary.stats->mean());
    CHECK(fake.calls["cuLaunchKernel"] == 3);
    CHECK(fake.calls["nvrtcCreateProgram"] == 1);
    CHECK(fake.target == "--gpu-architecture=sm_86");
    CHECK(fake.misuse == kNone);
    CHECK((fake.pushed == 0 && fake.capture_mode == 0));
  }
}

TEST_CASE("The fused kernel is opt-in, and for dense real tensors") {
  FakeCuda fake;
  const at::Tensor t = on_fake_device(at::ones({5000}));
  CHECK(summarize(t).reducer_reason == "the option cuda_kernel is off");
  CHECK_THAT(summarize(at::_neg_view(t), with_kernel()).reducer_reason,
             EndsWith("dense real tensors"));
  CHECK(summarize(t.to(at::kComplexFloat), with_kernel()).reducer == "aten");
  CHECK(fake.calls.empty());
}

TEST_CASE("Each failure of the driver or NVRTC falls back to ATen, and says why") {
  const at::Tensor t = at::arange(5000);
  for (const char* failing :
       {"cuDeviceGet", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent",
        "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel", "nvrtcCreateProgram",
        "could not compile", "NVRTC was not found", "driver was not found"}) {
    FakeCuda fake;
    fake.failing = failing;
    if (fake.failing == "driver was not found") fake.runtime.driver = detail::load_driver(nullptr);
    for (int round = 0; round < 2; ++round) {
      const Summary summary = summarize(on_fake_device(t), with_kernel());
      CHECK(summary.reducer == "aten");
      CHECK_THAT(summary.reducer_reason, ContainsSubstring(failing));
      CHECK(differences(summary, t) == kNone);
    }
    CHECK(fake.calls["nvrtcCreateProgram"] <= 1);
    CHECK(fake.pushed == 0);
  }
}

TEST_CASE("During a capture only metadata shows, and nothing waits") {
  FakeCuda fake;
  const at::Tensor t = on_fake_device(at::ones({2, 3}));
  const std::string expected =
      "tensor[2, 3] n=6 unreadable: a CUDA graph is being captured privateuseone:0";
  fake.capture_status = 1;
  CHECK(line(t) == expected);
  CHECK_THAT(repr(t), ContainsSubstring("being captured"));
  CHECK(summarize(at::ones({2})).stats);
  fake.capture_status = 0;
  fake.failing = "cuStreamIsCapturing";
  CHECK(line(t, with_kernel()) == expected);
  CHECK(fake_device().host_reads == 0);
}

TEST_CASE("After a device-side assert the line says so") {
  const FakeCuda fake;
  for (const int64_t count : {3, 5000}) {
    const at::Tensor t = on_fake_device(at::ones({count}));
    fake_device().sticky_error =
        "CUDA error: device-side assert triggered\nCompile with more checks.";
    for (const Options& options : {Options{}, with_kernel()}) {
      CHECK_THAT(line(t, options),
                 EndsWith("unreadable: CUDA error: device-side assert triggered privateuseone:0"));
    }
    fake_device().sticky_error.clear();
  }
}

TEST_CASE("The fused kernel checks itself once, and gives way if it is wrong") {
  for (const at::ScalarType dtype : real_dtypes()) {
    const FakeCuda fake;
    const Summary summary = summarize(on_fake_device(at::ones({5000}).to(dtype)), with_kernel());
    CAPTURE(dtype, summary.reducer_reason, summary.reason);
    CHECK(summary.reducer == "cuda");
  }
  const at::Tensor t = at::arange(5000.0);
  const std::map<std::string, std::function<void(kernel::Partial&)>> faults{
      {"counts", [](kernel::Partial& block) { ++block.zeros; }},
      {"range", [](kernel::Partial& block) { block.max = detail::bits_of(1000); }},
      {"moments", [](kernel::Partial& block) { block.squares *= 1.001; }},
      {"histogram", [](kernel::Partial& block) { ++block.above[4]; }}};
  for (const auto& [name, fault] : faults) {
    FakeCuda fake;
    fake.corrupt = fault;
    for (int round = 0; round < 2; ++round) {
      const Summary summary = summarize(on_fake_device(t), with_kernel());
      CHECK(summary.reducer_reason == "the fused kernel failed its self-check, in the " + name);
      CHECK(differences(summary, t, kLoose) == kNone);
    }
    CHECK(fake.calls["cuLaunchKernel"] == 2);
  }
}

TEST_CASE("CUDA counts any bins, in deterministic mode too") {
  const FakeCuda fake;
  Random random(42);
  const at::Tensor t = sample_tensor(at::kFloat, 8, 20000, random);
  for (const bool deterministic : {false, true}) {
    at::globalContext().setDeterministicAlgorithms(deterministic, false);
    for (const Options& options : {Options(), with_kernel()}) {
      for (const int bins : {10, 37})
        CHECK(plot(on_fake_device(t), {bins}, options).counts == plot(t, {bins}).counts);
    }
    at::globalContext().setDeterministicAlgorithms(false, false);
  }
}

}  // namespace
}  // namespace lovely::test
