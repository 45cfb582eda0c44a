// The parts of the CUDA driver and of NVRTC that we call, declared without the toolkit's headers.
// tests/cuda/declarations_test.cpp checks each against those.
#pragma once

#include <c10/core/Stream.h>

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

namespace lovely::detail::cuda_api {

/// A context, module, function, stream or program.
using Handle = void*;

// Each entry is the symbol, which returns a status, and its parameters.
#define LOVELY_DRIVER_FUNCTIONS(F)                                                                \
  F(cuCtxPopCurrent_v2, Handle*)                                                                  \
  F(cuCtxPushCurrent_v2, Handle)                                                                  \
  F(cuDeviceGet, int*, int)                                                                       \
  F(cuDeviceGetAttribute, int*, int, int)                                                         \
  F(cuDevicePrimaryCtxRetain, Handle*, int)                                                       \
  F(cuGetErrorString, int, const char**)                                                          \
  F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, void**, void**)                                                                       \
  F(cuModuleGetFunction, Handle*, Handle, const char*)                                            \
  F(cuModuleLoadData, Handle*, const void*)                                                       \
  F(cuStreamIsCapturing, Handle, int*)                                                            \
  F(cuThreadExchangeStreamCaptureMode, int*)

#define LOVELY_NVRTC_FUNCTIONS(F)                                                   \
  F(nvrtcCompileProgram, Handle, int, const char* const*)                           \
  F(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                             \
  F(nvrtcDestroyProgram, Handle*)                                                   \
  F(nvrtcGetCUBIN, Handle, char*)                                                   \
  F(nvrtcGetCUBINSize, Handle, size_t*)                                             \
  F(nvrtcGetProgramLog, Handle, char*)                                              \
  F(nvrtcGetProgramLogSize, Handle, size_t*)

inline constexpr int kMultiprocessorCount = 16;
inline constexpr int kComputeCapabilityMajor = 75;
inline constexpr int kComputeCapabilityMinor = 76;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kErrorCaptureImplicit = 906;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LOVELY_FUNCTION_POINTER(name, ...) int (*name)(__VA_ARGS__) = nullptr;

/// `failure` is empty if every function was found.
struct Driver {
  LOVELY_DRIVER_FUNCTIONS(LOVELY_FUNCTION_POINTER)
  std::string failure;
};

struct Nvrtc {
  LOVELY_NVRTC_FUNCTIONS(LOVELY_FUNCTION_POINTER)
  std::string failure;
};

#undef LOVELY_FUNCTION_POINTER

/// The kernels of one dtype on one device, or why there are none.
struct Module {
  Handle context = nullptr;
  Handle scan = nullptr;
  Handle count = nullptr;
  int processors = 0;
  /// Its results have been held against the CPU's.
  bool is_checked = false;
  std::string failure;
};

/// All that lovely knows of CUDA. Tests put a fake in its place.
struct Runtime {
  c10::DeviceType device_type = c10::kCUDA;
  Driver driver;
  /// NVRTC is a large library, so it is loaded only when a kernel is first needed.
  std::function<Nvrtc()> load_nvrtc;
  std::function<Handle(c10::Stream)> native_stream;

  std::mutex mutex;
  /// By device index and scalar.
  std::map<std::pair<int, int>, Module> modules;
};

/// The fused kernel cannot run, and the ATen reducer should.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace lovely::detail::cuda_api
