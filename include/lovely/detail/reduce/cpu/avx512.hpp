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

LOVELY_LEAF LOVELY_TARGET Vec<double> low_doubles(Vec<float> x) {
  return _mm512_cvtps_pd(_mm512_castps512_ps256(x));
}

LOVELY_LEAF LOVELY_TARGET Vec<double> high_doubles(Vec<float> x) {
  return _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1));
}

LOVELY_LEAF LOVELY_TARGET Vec<float> floats_from_halves(const char* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}

LOVELY_LEAF LOVELY_TARGET Vec<double> squared_magnitudes(const char* from) {
  const Vec<double> low = load_as_doubles(reinterpret_cast<const float*>(from));
  const Vec<double> high = load_as_doubles(reinterpret_cast<const float*>(from) + 8);
  const Vec<double> real = _mm512_unpacklo_pd(low, high);
  const Vec<double> imaginary = _mm512_unpackhi_pd(low, high);
  return _mm512_fmadd_pd(real, real, imaginary * imaginary);
}

/// Square roots within a few units of the last place, which is enough for a sum. They spare the
/// divider, which is no wider than AVX2's: two of Newton's steps refine an estimate of 14 bits.
LOVELY_LEAF LOVELY_TARGET Vec<double> roots_to_add(Vec<double> x) {
  const Vec<double> inverse =
      _mm512_maskz_rsqrt14_pd(_mm512_cmp_pd_mask(x, Vec<double>{}, _CMP_GT_OQ), x);
  const Vec<double> half = inverse * 0.5;
  const Vec<double> rough = x * inverse;
  const Vec<double> error = 0.5 - rough * half;
  const Vec<double> root = rough + rough * error;
  return root + (x - root * root) * (half + half * error);
}

LOVELY_LEAF LOVELY_TARGET void count_above(Vec<int16_t>& counters, Vec<int16_t> x,
                                           Vec<int16_t> limit) {
  const auto old = __m512i(counters);
  counters = Vec<int16_t>(_mm512_mask_add_epi16(
      old, _mm512_cmpgt_epi16_mask(__m512i(x), __m512i(limit)), old, _mm512_set1_epi16(1)));
}

LOVELY_LEAF LOVELY_TARGET void count_above(Vec<int64_t>& counters, Vec<double> x,
                                           Vec<double> limit) {
  const auto old = __m512i(counters);
  counters = Vec<int64_t>(_mm512_mask_add_epi64(old, _mm512_cmp_pd_mask(x, limit, _CMP_GT_OQ), old,
                                                _mm512_set1_epi64(1)));
}

LOVELY_LEAF LOVELY_TARGET Vec<int64_t> byte_sums(Vec<uint8_t> x) {
  return Vec<int64_t>(_mm512_sad_epu8(__m512i(x), __m512i{}));
}

/// The lowest `count` bits, or all of them from 64 on.
LOVELY_LEAF uint64_t first_lanes(size_t count) {
  return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1;
}

// clang-format off
#include "lovely/detail/reduce/cpu/kernels/vectors.inc"
#include "lovely/detail/reduce/cpu/kernels/avx512_scan.inc"
#include "lovely/detail/reduce/cpu/kernels/avx512_count.inc"
#include "lovely/detail/reduce/cpu/kernels/avx512_search.inc"
#include "lovely/detail/reduce/cpu/kernels/direct.inc"
#include "lovely/detail/reduce/cpu/kernels/finite.inc"
#include "lovely/detail/reduce/cpu/kernels/quiet_pairs.inc"
// clang-format on

inline Kernels kernels_for(Scalar scalar) {
  Kernels kernels = avx2::kernels_for(scalar);
  if (scalar == Scalar::F16) kernels.widen = widen_halves<Scalar::F16>;
  if (scalar == Scalar::BF16) kernels.widen = widen_halves<Scalar::BF16>;
  if (kernels.lane_size == sizeof(float) && kernels.lane == Scalar::F32) {
    kernels.scan_finite = scan_floats;
    kernels.count_edges = count_with_ruler<float>;
    kernels.count_few_edges = count_few_edges;
  }
  if (scalar == Scalar::F64) kernels.count_edges = count_with_ruler<double>;
  return kernels;
}

}  // namespace avx512
LOVELY_END_DETAIL

#pragma GCC diagnostic pop
#undef LOVELY_TARGET
#endif
