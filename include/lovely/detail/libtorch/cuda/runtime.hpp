// Finds the driver, NVRTC and LibTorch's current stream at run time.
#pragma once

#include <c10/core/Allocator.h>
#include <dlfcn.h>

#include <initializer_list>
#include <optional>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/api.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

/// A handle whose library, or a dependency of it, has `symbol`; null if none has.
inline void* library_with(const char* symbol, std::initializer_list<const char*> names, int flags) {
  for (const char* name : names) {
    void* library = dlopen(name, RTLD_LAZY | flags);
    if (library != nullptr && dlsym(library, symbol) != nullptr) return library;
  }
  return nullptr;
}

template <class Function>
void look_up(void* library, const char* name, Function& function, std::string& failure) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) failure = std::string(name) + " was not found";
}

#define LOVELY_LOOK_UP(name, ...) look_up(library, #name, api.name, api.failure);

inline cuda_api::Driver load_driver(void* library) {
  cuda_api::Driver api;
  if (library == nullptr) api.failure = "the CUDA driver was not found";
  if (library != nullptr) {
    LOVELY_DRIVER_FUNCTIONS(LOVELY_LOOK_UP)
  }
  return api;
}

inline cuda_api::Nvrtc load_nvrtc(void* library) {
  cuda_api::Nvrtc api;
  if (library == nullptr) api.failure = "NVRTC was not found";
  if (library != nullptr) {
    LOVELY_NVRTC_FUNCTIONS(LOVELY_LOOK_UP)
  }
  return api;
}

#undef LOVELY_LOOK_UP

/// LibTorch reaches its NVRTC, which suits the driver, through a stub beside its other libraries.
inline void* torch_nvrtc_library() {
  Dl_info c10_library{};
  dladdr(reinterpret_cast<const void*>(&c10::GetAllocator), &c10_library);
  std::string path = c10_library.dli_fname != nullptr ? c10_library.dli_fname : "";
  path.replace(path.rfind('/') + 1, std::string::npos, "libcaffe2_nvrtc.so");
  return library_with("nvrtcGetCUBIN", {path.c_str()}, 0);
}

inline void* nvrtc_library() {
  if (void* own = torch_nvrtc_library()) return own;
  return library_with("nvrtcGetCUBIN", {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"}, 0);
}

inline StreamGetter exported_stream_getter() {
  void* library = library_with(kCudaStreamSymbol, {"libc10_cuda.so"}, RTLD_NOLOAD);
  return library == nullptr ? nullptr
                            : reinterpret_cast<StreamGetter>(dlsym(library, kCudaStreamSymbol));
}

inline cuda_api::Handle native_stream(c10::Stream stream) {
  static const StreamGetter getter = exported_stream_getter();
  if (getter != nullptr) return getter(&stream);
  if (const std::optional<void*> handle = native_handle(stream, 0)) return *handle;
  throw cuda_api::Failure("LibTorch's CUDA stream was not found");
}

/// It is never destroyed, because the driver may be gone by the time that statics are.
inline cuda_api::Runtime* real_runtime() {
  static cuda_api::Runtime* const runtime = [] {
    auto* made = new cuda_api::Runtime();
    made->driver = load_driver(library_with("cuLaunchKernel", {"libcuda.so.1"}, 0));
    made->load_nvrtc = [] { return load_nvrtc(nvrtc_library()); };
    made->native_stream = native_stream;
    return made;
  }();
  return runtime;
}

LOVELY_END_DETAIL

namespace lovely::detail {

/// Tests set this to stand in for the driver. It is null otherwise.
LOVELY_SHARED cuda_api::Runtime*& fake_runtime() {
  static cuda_api::Runtime* runtime = nullptr;
  return runtime;
}

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// Null if LibTorch has no CUDA.
inline cuda_api::Runtime* cuda_runtime() {
  if (fake_runtime() != nullptr) return fake_runtime();
  return backend_of(c10::kCUDA) != nullptr ? real_runtime() : nullptr;
}

/// Null unless `device` is a CUDA device.
inline cuda_api::Runtime* cuda_runtime_for(c10::Device device) {
  cuda_api::Runtime* runtime = device.is_cpu() ? nullptr : cuda_runtime();
  return runtime != nullptr && runtime->device_type == device.type() ? runtime : nullptr;
}

inline cuda_api::Handle current_stream(const cuda_api::Runtime& runtime, c10::Device device) {
  return runtime.native_stream(backend_of(device.type())->getStream(device));
}

LOVELY_END_DETAIL
