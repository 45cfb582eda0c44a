// The kernels in portable 128-bit vectors: SSE2 on x86-64, NEON on AArch64.
#pragma once

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/vector.hpp"

#define LOVELY_TARGET

LOVELY_BEGIN_DETAIL
namespace baseline {

template <class T>
using Vec = typename VectorOf<T, 16>::type;
template <class T>
using HalfVec = typename VectorOf<T, 8>::type;

template <class V>
LOVELY_LEAF Vec<double> low_doubles(V x) {
  return Vec<double>{static_cast<double>(x[0]), static_cast<double>(x[1])};
}

template <class V>
LOVELY_LEAF Vec<double> high_doubles(V x) {
  return Vec<double>{static_cast<double>(x[2]), static_cast<double>(x[3])};
}

LOVELY_LEAF Vec<uint32_t> zero_extend_16(const char* from) {
  return __builtin_convertvector(load<HalfVec<uint16_t>>(from), Vec<uint32_t>);
}

LOVELY_LEAF Vec<float> floats_from_halves(const char* from) {
  const Vec<uint32_t> half = zero_extend_16(from);
  const Vec<uint32_t> unsigned_bits = (half & 0x7fffU) << 13;
  const auto exponent = Vec<int32_t>(half & 0x7c00U);
  // Denormals go through an integer conversion: denormal operands are slow on many processors.
  const Vec<float> denormal =
      __builtin_convertvector(Vec<int32_t>(half & 0x3ffU), Vec<float>) * 0x1p-24F;
  const Vec<uint32_t> bits = exponent == 0x7c00 ? unsigned_bits | 0x7f800000U
                             : exponent == 0    ? Vec<uint32_t>(denormal)
                                                : unsigned_bits + ((127U - 15U) << 23U);
  return Vec<float>(bits | (half & 0x8000U) << 16);
}

LOVELY_LEAF Vec<double> load_as_doubles(const float* from) {
  return __builtin_convertvector(load<HalfVec<float>>(from), Vec<double>);
}

/// The square roots of the sums of adjacent lanes, in any order.
LOVELY_LEAF Vec<double> roots_of_pairs(Vec<double> a, Vec<double> b) {
  return Vec<double>{__builtin_sqrt(a[0] + a[1]), __builtin_sqrt(b[0] + b[1])};
}

/// The sums of adjacent products.
LOVELY_LEAF Vec<int32_t> dot_pairs(Vec<int16_t> a, Vec<int16_t> b) {
  const auto products =
      Vec<uint32_t>(a * b);  // The factors were bytes, so 16 bits hold each product.
  return (Vec<int32_t>(products << 16) >> 16) + (Vec<int32_t>(products) >> 16);
}

/// Adds neighbouring bytes into wider lanes, which keeps their total.
LOVELY_LEAF Vec<uint16_t> byte_sums(Vec<uint8_t> x) {
  return (Vec<uint16_t>(x) & 0xff) + (Vec<uint16_t>(x) >> 8);
}

/// An instruction set can replace shared kernels with better ones here. The baseline has none.
template <class Lane>
void add_own_kernels(Kernels& /*kernels*/) {}

#include "lovely/detail/reduce/cpu/kernels/all.inc"

}  // namespace baseline
LOVELY_END_DETAIL

#undef LOVELY_TARGET
