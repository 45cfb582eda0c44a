// Turns the bytes of one quantized channel into floats, on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

LOVELY_BEGIN_DETAIL

#if defined(__x86_64__)
/// Returns how many it has done.
template <class Byte>
LOVELY_KERNEL __attribute__((target("avx2"))) size_t dequantize_by_fours(const char* bytes,
                                                                         size_t count, double zero,
                                                                         double scale,
                                                                         float* values) {
  size_t done = 0;
  for (; done + 4 <= count; done += 4) {
    const __m128i four = _mm_cvtsi32_si128(load<int32_t>(bytes + done));
    const __m256d x = _mm256_cvtepi32_pd(std::is_signed_v<Byte> ? _mm_cvtepi8_epi32(four)
                                                                : _mm_cvtepu8_epi32(four));
    _mm_storeu_ps(values + done, _mm256_cvtpd_ps((x - zero) * scale));
  }
  return done;
}
#endif

/// Rounds as LibTorch does for channels whose scales are doubles.
template <class Byte>
LOVELY_KERNEL void dequantize_run(const char* bytes, size_t count, double zero, double scale,
                                  float* values) {
  size_t done = 0;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2"))
    done = dequantize_by_fours<Byte>(bytes, count, zero, scale, values);
#endif
  for (; done < count; ++done)
    values[done] = static_cast<float>((load<Byte>(bytes + done) - zero) * scale);
}

LOVELY_END_DETAIL
