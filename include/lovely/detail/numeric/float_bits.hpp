// Numbers as bits. These tests survive -ffast-math; see Note [Strict arithmetic].
#pragma once

#include <cstdint>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

__extension__ using Wide = __int128;

/// Reads a T from memory of any alignment and type.
template <class T>
LOVELY_LEAF T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
LOVELY_LEAF void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

inline constexpr uint64_t kSignBit = uint64_t{1} << 63U;
inline constexpr uint64_t kInfinityBits = uint64_t{0x7ff} << 52U;

LOVELY_LEAF uint64_t bits_of(double x) { return load<uint64_t>(&x); }
LOVELY_LEAF double from_bits(uint64_t bits) { return load<double>(&bits); }

LOVELY_LEAF bool is_finite(double x) { return (bits_of(x) & ~kSignBit) < kInfinityBits; }
LOVELY_LEAF bool is_nan(double x) { return (bits_of(x) & ~kSignBit) > kInfinityBits; }
LOVELY_LEAF bool is_zero(double x) { return (bits_of(x) & ~kSignBit) == 0; }
LOVELY_LEAF bool has_sign(double x) { return (bits_of(x) & kSignBit) != 0; }
LOVELY_LEAF double magnitude(double x) { return from_bits(bits_of(x) & ~kSignBit); }

LOVELY_LEAF double infinity() { return from_bits(kInfinityBits); }
LOVELY_LEAF double not_a_number() { return from_bits(kInfinityBits | uint64_t{1} << 51U); }

/// 2^exponent, for the exponent of a normal double.
LOVELY_LEAF double power_of_two(int exponent) {
  return from_bits(static_cast<uint64_t>(exponent + 1023) << 52U);
}

LOVELY_END_DETAIL
