// How the bytes of one element map to a number. Includes no LibTorch header.
#pragma once

#include <cmath>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/number.hpp"

LOVELY_BEGIN_DETAIL

// clang-format off
enum class Scalar {
  Bool, U8, I8, U16, I16, U32, I32, U64, I64,
  E4M3FN, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0, F16, BF16, F32, F64,
};
// clang-format on

constexpr size_t size_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::U16:
    case Scalar::I16:
    case Scalar::F16:
    case Scalar::BF16:
      return 2;
    case Scalar::U32:
    case Scalar::I32:
    case Scalar::F32:
      return 4;
    case Scalar::U64:
    case Scalar::I64:
    case Scalar::F64:
      return 8;
    default:
      return 1;
  }
}

constexpr bool is_floating(Scalar scalar) { return scalar >= Scalar::E4M3FN; }

constexpr Number::Kind number_kind(Scalar scalar) {
  switch (scalar) {
    case Scalar::Bool:
      return Number::Kind::Bool;
    case Scalar::U8:
    case Scalar::U16:
    case Scalar::U32:
    case Scalar::U64:
      return Number::Kind::Unsigned;
    default:
      return is_floating(scalar) ? Number::Kind::Float : Number::Kind::Signed;
  }
}

/// An element: one scalar, or a real and an imaginary one.
struct Encoding {
  Scalar scalar = Scalar::F32;
  bool complex = false;
};

constexpr size_t size_of(Encoding encoding) {
  return size_of(encoding.scalar) * (encoding.complex ? 2 : 1);
}

/// The finite value of a sign bit, `exponent_bits` and `mantissa_bits`, with denormals.
inline double small_float(unsigned bits, unsigned exponent_bits, unsigned mantissa_bits, int bias) {
  const unsigned one = 1U << mantissa_bits;
  const unsigned mantissa = bits & (one - 1);
  const auto exponent = static_cast<int>(bits >> mantissa_bits & ((1U << exponent_bits) - 1));
  const int lowest = 1 - bias - static_cast<int>(mantissa_bits);
  const double value = exponent == 0 ? mantissa * power_of_two(lowest)
                                     : (one + mantissa) * power_of_two(lowest + exponent - 1);
  return (bits >> (exponent_bits + mantissa_bits) & 1U) != 0 ? -value : value;
}

inline double decode_half(unsigned bits) {
  if ((bits & 0x7c00U) != 0x7c00U) return small_float(bits, 5, 10, 15);
  if ((bits & 0x3ffU) != 0) return not_a_number();
  return (bits & 0x8000U) != 0 ? -infinity() : infinity();
}

inline double decode_bfloat16(unsigned bits) {
  const uint32_t wide = bits << 16U;
  return static_cast<double>(load<float>(&wide));
}

inline Number decode(Scalar scalar, const char* from) {
  const unsigned byte = load<uint8_t>(from);
  switch (scalar) {
    case Scalar::Bool:
      return Number(byte != 0);
    case Scalar::U8:
      return Number(byte);
    case Scalar::I8:
      return Number(load<int8_t>(from));
    case Scalar::U16:
      return Number(load<uint16_t>(from));
    case Scalar::I16:
      return Number(load<int16_t>(from));
    case Scalar::U32:
      return Number(load<uint32_t>(from));
    case Scalar::I32:
      return Number(load<int32_t>(from));
    case Scalar::U64:
      return Number(load<uint64_t>(from));
    case Scalar::I64:
      return Number(load<int64_t>(from));
    case Scalar::E4M3FN:
      return Number((byte & 0x7fU) == 0x7fU ? not_a_number() : small_float(byte, 4, 3, 7));
    case Scalar::E4M3FNUZ:
      return Number(byte == 0x80U ? not_a_number() : small_float(byte, 4, 3, 8));
    case Scalar::E5M2:
      return Number(decode_half(byte << 8U));
    case Scalar::E5M2FNUZ:
      return Number(byte == 0x80U ? not_a_number() : small_float(byte, 5, 2, 16));
    case Scalar::E8M0:
      return Number(byte == 0xffU ? not_a_number() : power_of_two(static_cast<int>(byte) - 127));
    case Scalar::F16:
      return Number(decode_half(load<uint16_t>(from)));
    case Scalar::BF16:
      return Number(decode_bfloat16(load<uint16_t>(from)));
    case Scalar::F32:
      return Number(load<float>(from));
    case Scalar::F64:
      break;
  }
  return Number(load<double>(from));
}

struct FloatRange {
  double smallest_normal;
  double largest;
};

/// `scalar` must be a floating-point one.
constexpr FloatRange range_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::E4M3FN:
      return {0x1p-6, 448};
    case Scalar::E4M3FNUZ:
      return {0x1p-7, 240};
    case Scalar::E5M2:
      return {0x1p-14, 57344};
    case Scalar::E5M2FNUZ:
      return {0x1p-15, 57344};
    case Scalar::E8M0:
      return {0x1p-127, 0x1p127};
    case Scalar::F16:
      return {0x1p-14, 65504};
    case Scalar::BF16:
      return {0x1p-126, 0x1.fep127};
    case Scalar::F32:
      return {0x1p-126, 0x1.fffffep127};
    default:
      return {0x1p-1022, 0x1.fffffffffffffp1023};
  }
}

/// The stored bits of a floating-point scalar's fraction.
constexpr int mantissa_bits(Scalar scalar) {
  switch (scalar) {
    case Scalar::E8M0:
      return 0;
    case Scalar::E5M2:
    case Scalar::E5M2FNUZ:
      return 2;
    case Scalar::E4M3FN:
    case Scalar::E4M3FNUZ:
      return 3;
    case Scalar::BF16:
      return 7;
    case Scalar::F16:
      return 10;
    case Scalar::F32:
      return 23;
    default:
      return 52;
  }
}

/// |z|, and NaN if either part is: std::hypot lets an infinite part hide it.
inline double complex_magnitude(double real, double imaginary) {
  if (is_nan(real) || is_nan(imaginary)) return not_a_number();
  const double squares = real * real + imaginary * imaginary;
  return squares > 0x1p-900 && squares < 0x1p900 ? __builtin_sqrt(squares)
                                                 : __builtin_hypot(real, imaginary);
}

LOVELY_END_DETAIL
