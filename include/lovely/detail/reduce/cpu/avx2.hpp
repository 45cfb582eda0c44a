// The kernels in 256-bit vectors, for x86-64 processors with AVX2, FMA and F16C.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/vector.hpp"

#define LOVELY_TARGET __attribute__((target("avx2,fma,f16c")))

LOVELY_BEGIN_DETAIL
namespace avx2 {

inline bool is_supported() {
  __builtin_cpu_init();  // We may run before the static constructor that calls it.
  unsigned unused = 0;
  unsigned features = 0;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
}

template <class T>
using Vec = typename VectorOf<T, 32>::type;
template <class T>
using HalfVec = typename VectorOf<T, 16>::type;

LOVELY_LEAF LOVELY_TARGET Vec<double> low_doubles(Vec<float> x) {
  return _mm256_cvtps_pd(_mm256_castps256_ps128(x));
}

LOVELY_LEAF LOVELY_TARGET Vec<double> high_doubles(Vec<float> x) {
  return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
}

LOVELY_LEAF LOVELY_TARGET Vec<double> low_doubles(Vec<int32_t> x) {
  return _mm256_cvtepi32_pd(_mm256_castsi256_si128(__m256i(x)));
}

LOVELY_LEAF LOVELY_TARGET Vec<double> high_doubles(Vec<int32_t> x) {
  return _mm256_cvtepi32_pd(_mm256_extracti128_si256(__m256i(x), 1));
}

LOVELY_LEAF LOVELY_TARGET Vec<uint32_t> zero_extend_16(const char* from) {
  return Vec<uint32_t>(_mm256_cvtepu16_epi32(load<__m128i>(from)));
}

LOVELY_LEAF LOVELY_TARGET Vec<float> floats_from_halves(const char* from) {
  return _mm256_cvtph_ps(load<__m128i>(from));
}

LOVELY_LEAF LOVELY_TARGET Vec<double> load_as_doubles(const float* from) {
  return _mm256_cvtps_pd(load<__m128>(from));
}

/// Of a vector's worth of complex64 elements, in any order. Each is rounded once.
LOVELY_LEAF LOVELY_TARGET Vec<double> squared_magnitudes(const char* from) {
  const Vec<double> low = load_as_doubles(reinterpret_cast<const float*>(from));
  const Vec<double> high = load_as_doubles(reinterpret_cast<const float*>(from) + 4);
  const Vec<double> real = _mm256_unpacklo_pd(low, high);
  const Vec<double> imaginary = _mm256_unpackhi_pd(low, high);
  return _mm256_fmadd_pd(real, real, imaginary * imaginary);
}

/// Under -ffast-math, clang turns the intrinsic into an estimate, which can fall as `x` rises.
LOVELY_LEAF LOVELY_TARGET Vec<float> exact_roots(Vec<float> x) {
  __asm__("vsqrtps %0, %0" : "+x"(x));
  return x;
}

LOVELY_LEAF LOVELY_TARGET Vec<double> roots_to_add(Vec<double> x) { return _mm256_sqrt_pd(x); }

template <class Counters, class V>
LOVELY_LEAF LOVELY_TARGET void count_above(Counters& counters, V x, V limit) {
  counters -= Counters(x > limit);
}

LOVELY_LEAF LOVELY_TARGET Vec<double> roots_of_pairs(Vec<double> a, Vec<double> b) {
  return _mm256_sqrt_pd(_mm256_hadd_pd(a, b));
}

LOVELY_LEAF LOVELY_TARGET Vec<int32_t> dot_pairs(Vec<int16_t> a, Vec<int16_t> b) {
  return Vec<int32_t>(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

LOVELY_LEAF LOVELY_TARGET Vec<int64_t> byte_sums(Vec<uint8_t> x) {
  return Vec<int64_t>(_mm256_sad_epu8(__m256i(x), __m256i{}));
}

template <class Lane>
void add_own_kernels(Kernels& kernels);

// clang-format off
#include "lovely/detail/reduce/cpu/kernels/all.inc"
#include "lovely/detail/reduce/cpu/kernels/avx2_ruler.inc"
#include "lovely/detail/reduce/cpu/kernels/avx2_complex.inc"
#include "lovely/detail/reduce/cpu/kernels/direct.inc"
#include "lovely/detail/reduce/cpu/kernels/quiet_pairs.inc"
// clang-format on

}  // namespace avx2
LOVELY_END_DETAIL

#undef LOVELY_TARGET
#endif
