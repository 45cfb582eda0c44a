// Kernels in 512-bit vectors, for floats and what is widened to floats or doubles. They replace
// some of AVX2's. The first processors with AVX-512 slow their clock down for it, and lack VBMI, so
// asking for that leaves them out.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/cpu/avx2.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/vector.hpp"

#define LOVELY_TARGET \
  __attribute__((target("avx2,fma,f16c,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")))

// g++ 12 takes the undefined vectors in its own intrinsics for mistakes.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#endif

LOVELY_BEGIN_DETAIL
namespace avx512 {

/// This also asks whether the system saves the registers.
inline bool is_supported() {
  return avx2::is_supported() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi");
}

template <class T>
using Vec = typename VectorOf<T, 64>::type;

LOVELY_LEAF LOVELY_TARGET Vec<double> load_as_doubles(const float* from) {
  return _mm512_cvtps_pd(_mm256_loadu_ps(from));
}

/// The lowest `count` bits, or all of them from 64 on.
LOVELY_LEAF uint64_t first_lanes(size_t count) {
  return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1;
}

// clang-format off
#include "lovely/detail/reduce/cpu/kernels/vectors.inc"
#include "lovely/detail/reduce/cpu/kernels/avx512_scan.inc"
#include "lovely/detail/reduce/cpu/kernels/avx512_count.inc"
#include "lovely/detail/reduce/cpu/kernels/avx512_pairs.inc"
// clang-format on

inline Kernels kernels_for(Scalar scalar) {
  Kernels kernels = avx2::kernels_for(scalar);
  if (scalar == Scalar::F16) kernels.widen = widen_halves<Scalar::F16>;
  if (scalar == Scalar::BF16) kernels.widen = widen_halves<Scalar::BF16>;
  if (kernels.lane_size == sizeof(float) && kernels.lane == Scalar::F32) {
    kernels.scan_finite = scan_floats;
    kernels.count_edges = count_edges<float>;
  }
  if (scalar == Scalar::F64) {
    kernels.count_edges = count_edges<double>;
    kernels.widen_complex64 = widen_complex64;
  }
  return kernels;
}

}  // namespace avx512
LOVELY_END_DETAIL

#pragma GCC diagnostic pop
#undef LOVELY_TARGET
#endif
