// The source that NVRTC compiles, and the types that it shares with the host.
#pragma once

#include <string>

#include "lovely/detail/numeric/encoding.hpp"

namespace lovely::detail::cuda_kernel {

#define LOVELY_HOST_AND_DEVICE_CODE(...) \
  __VA_ARGS__ inline constexpr const char* kTypesText = #__VA_ARGS__;

// clang-format off
LOVELY_HOST_AND_DEVICE_CODE(
  using i64 = long long;
  using u64 = unsigned long long;

  // The values of Scalar.
  enum { kBool, kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64,
         kE4M3FN, kE4M3FNUZ, kE5M2, kE5M2FNUZ, kE8M0, kF16, kBF16, kF32, kF64 };

  constexpr unsigned kThreads = 256;
  // Two leave each thread the registers for its batch, whose loads keep the memory busy.
constexpr int kBlocksPerProcessor = 2;
constexpr int kPacketBytes = 16;

// The items to read, which are elements or aligned packets of them. Dimensions come innermost
// first, and steps are in bytes. An index is divided by a size through its multiplier and shift.
struct Array {
  const char* data;
  i64 count;
  int rank;
  int is_packed;
  // The elements that lie before the first packet and after the last.
  int head, tail;
  i64 sizes[64];
  i64 steps[64];
  u64 multipliers[64];
  int shifts[64];
};

// What one block found.
  struct Partial {
    i64 finite, pos_inf, neg_inf, zeros;
    u64 min, max, origin;
    double sum, squares;
    i64 above[9];
  };

  struct GivenEdges {
    int present;
    u64 bits[9];
  };
)
// clang-format on

#undef LOVELY_HOST_AND_DEVICE_CODE

static_assert(kF64 == static_cast<int>(Scalar::F64) && kE4M3FN == static_cast<int>(Scalar::E4M3FN));

#define LOVELY_DEVICE_CODE(...) #__VA_ARGS__
// It is longer than the shortest limit that the standard allows a compiler.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings"
inline constexpr const char* kKernelText =
#include "lovely/detail/reduce/cuda/kernels/all.inc"
    ;
#pragma GCC diagnostic pop
#undef LOVELY_DEVICE_CODE

/// A whole program, whose entry points are `lovely_scan` and `lovely_count`.
inline std::string program_for(int scalar) {
  return "#define LOVELY_UNROLL _Pragma(\"unroll\")\n#define LOVELY_ROLLED _Pragma(\"unroll "
         "1\")\n#define SCALAR " +
         std::to_string(scalar) + '\n' + kTypesText + '\n' + kKernelText + R"(
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor) lovely_scan(const Array array, Partial* partials) {
  scan<SCALAR>(array, partials);
}
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor) lovely_count(const Array array, Partial* partials,
                                                                    const GivenEdges given) {
  count<SCALAR>(array, partials, given);
})";
}

}  // namespace lovely::detail::cuda_kernel
