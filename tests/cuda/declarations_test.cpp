// Our declarations against the toolkit's headers, and the kernels' text against NVRTC.
#include <cuda.h>
#include <nvrtc.h>

#include <catch2/catch_test_macros.hpp>
#include <type_traits>

#include "lovely/detail/reduce/cuda/module.hpp"

namespace lovely::test {
namespace {

/// A toolkit type as we spell it: an enum is an int, and a pointer to an opaque struct a Handle.
template <class T>
struct Spelled {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <>
struct Spelled<const void*> {
  using Type = const void*;
};
template <>
struct Spelled<void*> {
  using Type = void*;
};
template <class T>
struct Spelled<T*> {
  static auto spell() {
    if constexpr (std::is_class_v<T>) {
      return detail::cuda_api::Handle();
    } else {
      return static_cast<typename Spelled<T>::Type*>(nullptr);
    }
  }
  using Type = decltype(spell());
};
template <class Result, class... Parameters>
struct Spelled<Result (*)(Parameters...)> {
  using Type = typename Spelled<Result>::Type (*)(typename Spelled<Parameters>::Type...);
};

TEST_CASE("Each driver and NVRTC declaration matches the toolkit's") {
  namespace api = detail::cuda_api;
#define CHECK_DRIVER(name, ...) \
  STATIC_CHECK(std::is_same_v<decltype(api::Driver::name), Spelled<decltype(&::name)>::Type>);
#define CHECK_NVRTC(name, ...) \
  STATIC_CHECK(std::is_same_v<decltype(api::Nvrtc::name), Spelled<decltype(&::name)>::Type>);
  LOVELY_DRIVER_FUNCTIONS(CHECK_DRIVER)
  LOVELY_NVRTC_FUNCTIONS(CHECK_NVRTC)
  // A name that the header maps to a later version would be an outdated symbol.
#define CHECK_CURRENT(name, ...) CHECK(std::string(#name) == LOVELY_QUOTE(name));
  LOVELY_DRIVER_FUNCTIONS(CHECK_CURRENT)
  STATIC_CHECK(api::kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  STATIC_CHECK(api::kComputeCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  STATIC_CHECK(api::kComputeCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  STATIC_CHECK(api::kCaptureStatusNone == CU_STREAM_CAPTURE_STATUS_NONE);
  STATIC_CHECK(api::kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
  STATIC_CHECK(api::kErrorCaptureImplicit == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

TEST_CASE("NVRTC compiles the kernels for each dtype") {
  const auto nvrtc = detail::load_nvrtc(detail::nvrtc_library());
  REQUIRE(nvrtc.failure.empty());
  for (int scalar = 0; scalar <= static_cast<int>(detail::Scalar::F64); ++scalar) {
    const int architecture = std::array{75, 80, 90}[static_cast<size_t>(scalar) % 3];
    const std::string cubin =
        detail::compile_kernels(nvrtc, static_cast<detail::Scalar>(scalar), architecture);
    CHECK(cubin.substr(1, 3) == "ELF");
    CHECK(cubin.find("lovely_count") != std::string::npos);
  }
  CHECK_THROWS_AS(detail::compile_kernels(nvrtc, detail::Scalar::F32, 11),
                  detail::cuda_api::Failure);
}

}  // namespace
}  // namespace lovely::test
