// Compiles and loads the kernels, once for each device and dtype.
#pragma once

#include <array>
#include <mutex>
#include <string>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/cuda/api.hpp"
#include "lovely/detail/libtorch/cuda/runtime.hpp"
#include "lovely/detail/reduce/cuda/kernel_text.hpp"

LOVELY_BEGIN_DETAIL

inline void check_driver(const cuda_api::Driver& driver, const char* call, int status) {
  if (status == 0) return;
  const char* text = nullptr;
  driver.cuGetErrorString(status, &text);
  throw cuda_api::Failure(std::string(call) +
                          " failed: " + (text != nullptr ? text : std::to_string(status)));
}

/// Makes a context current, since a thread that has not used CUDA yet has none.
class ContextScope {
 public:
  ContextScope(const cuda_api::Driver& driver, cuda_api::Handle context) : driver_(driver) {
    check_driver(driver, "cuCtxPushCurrent", driver.cuCtxPushCurrent_v2(context));
  }

  ~ContextScope() {
    cuda_api::Handle context = nullptr;
    driver_.cuCtxPopCurrent_v2(&context);
  }

  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const cuda_api::Driver& driver_;
};

/// Returns a cubin and not PTX, because a driver that is older than NVRTC cannot compile its PTX.
inline std::string compile_kernels(const cuda_api::Nvrtc& nvrtc, Scalar scalar, int architecture) {
  if (!nvrtc.failure.empty()) throw cuda_api::Failure(nvrtc.failure);
  const std::string source = cuda_kernel::program_for(static_cast<int>(scalar));
  cuda_api::Handle program = nullptr;
  if (nvrtc.nvrtcCreateProgram(&program, source.c_str(), "lovely.cu", 0, nullptr, nullptr) != 0) {
    throw cuda_api::Failure("nvrtcCreateProgram failed");
  }
  const auto fetch = [&](auto get_size, auto get_text) {
    size_t size = 0;
    std::string text(get_size(program, &size) == 0 ? size : 0, '\0');
    return text.empty() || get_text(program, text.data()) != 0 ? "" : text;
  };
  const std::string target = "--gpu-architecture=sm_" + std::to_string(architecture);
  // Fusing would change the rounding that the exact sums of `edge` rely on.
  const std::array<const char*, 3> options{target.c_str(), "--std=c++17", "--fmad=false"};
  const bool compiled = nvrtc.nvrtcCompileProgram(program, options.size(), options.data()) == 0;
  std::string cubin = compiled ? fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN) : "";
  const std::string log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  nvrtc.nvrtcDestroyProgram(&program);
  if (cubin.empty()) {
    throw cuda_api::Failure("NVRTC could not compile the kernel: " +
                            log.substr(0, log.find_first_of({'\n', '\0'})));
  }
  return cubin;
}

inline cuda_api::Module load_module(const cuda_api::Runtime& runtime, int index, Scalar scalar) {
  const cuda_api::Driver& driver = runtime.driver;
  if (!driver.failure.empty()) throw cuda_api::Failure(driver.failure);
  int device = 0;
  check_driver(driver, "cuDeviceGet", driver.cuDeviceGet(&device, index));
  const auto attribute = [&](int which) {
    int value = 0;
    check_driver(driver, "cuDeviceGetAttribute",
                 driver.cuDeviceGetAttribute(&value, which, device));
    return value;
  };
  const int architecture = 10 * attribute(cuda_api::kComputeCapabilityMajor) +
                           attribute(cuda_api::kComputeCapabilityMinor);
  const std::string cubin = compile_kernels(runtime.load_nvrtc(), scalar, architecture);

  cuda_api::Module kernels;
  kernels.processors = attribute(cuda_api::kMultiprocessorCount);
  check_driver(driver, "cuDevicePrimaryCtxRetain",
               driver.cuDevicePrimaryCtxRetain(&kernels.context, device));
  const ContextScope scope(driver, kernels.context);
  cuda_api::Handle loaded = nullptr;
  check_driver(driver, "cuModuleLoadData", driver.cuModuleLoadData(&loaded, cubin.data()));
  check_driver(driver, "cuModuleGetFunction",
               driver.cuModuleGetFunction(&kernels.scan, loaded, "lovely_scan"));
  check_driver(driver, "cuModuleGetFunction",
               driver.cuModuleGetFunction(&kernels.count, loaded, "lovely_count"));
  return kernels;
}

/// A failure is remembered too, so that it costs its time only once.
inline cuda_api::Module module_for(cuda_api::Runtime& runtime, int index, Scalar scalar) {
  const std::lock_guard<std::mutex> lock(runtime.mutex);
  const std::pair<int, int> key(index, static_cast<int>(scalar));
  if (runtime.modules.count(key) == 0) {
    try {
      runtime.modules.emplace(key, load_module(runtime, index, scalar));
    } catch (const cuda_api::Failure& failure) {
      runtime.modules[key].failure = failure.what();
    }
  }
  const cuda_api::Module& kernels = runtime.modules[key];
  if (!kernels.failure.empty()) throw cuda_api::Failure(kernels.failure);
  return kernels;
}

LOVELY_END_DETAIL
