// The one table of dtypes. Includes no LibTorch header: rows are found by the name of LibTorch's
// enumerator, so the table can list dtypes that the LibTorch in use lacks.
#pragma once

#include <cstddef>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"

LOVELY_BEGIN_DETAIL

enum class Family {
  Real,
  Complex,
  /// Integers with a scale and a zero point.
  Quantized,
  /// Two 4-bit floats in each element.
  Float4,
  /// No numeric meaning.
  Opaque,
};

struct Dtype {
  std::string_view enumerator;
  /// PyTorch's name.
  std::string_view name;
  /// What the line shows.
  std::string_view label;
  Family family;
  /// How it is stored; for a complex dtype, each part.
  Scalar scalar;
  /// Values packed in one byte.
  int packed = 1;

  Encoding encoding() const { return {scalar, family == Family::Complex}; }

  /// LibTorch counts a byte of float4 as one element, though it holds two values.
  constexpr int values_per_element() const { return family == Family::Float4 ? packed : 1; }

  /// The narrow quantized dtypes count each value as an element, and several share a byte.
  constexpr int elements_per_byte() const { return family == Family::Quantized ? packed : 1; }

  /// How the values come once they are decoded.
  Encoding value_encoding() const {
    const bool is_decoded = family == Family::Quantized || family == Family::Float4;
    return is_decoded ? Encoding{Scalar::F32} : encoding();
  }

  /// As the debugger scripts spell it.
  constexpr std::string_view family_name() const {
    constexpr std::string_view kNames[] = {"real", "complex", "quantized", "float4", "opaque"};
    return elements_per_byte() > 1 ? "packed" : kNames[static_cast<size_t>(family)];
  }
};

// Any other dtype is opaque, and named by its enumerator in lower case.
inline constexpr Dtype kDtypes[] = {
    {"Float", "float32", "", Family::Real, Scalar::F32},
    {"Double", "float64", "f64", Family::Real, Scalar::F64},
    {"Half", "float16", "f16", Family::Real, Scalar::F16},
    {"BFloat16", "bfloat16", "bf16", Family::Real, Scalar::BF16},
    {"Long", "int64", "i64", Family::Real, Scalar::I64},
    {"Int", "int32", "i32", Family::Real, Scalar::I32},
    {"Short", "int16", "i16", Family::Real, Scalar::I16},
    {"Char", "int8", "i8", Family::Real, Scalar::I8},
    {"Byte", "uint8", "u8", Family::Real, Scalar::U8},
    {"UInt16", "uint16", "u16", Family::Real, Scalar::U16},
    {"UInt32", "uint32", "u32", Family::Real, Scalar::U32},
    {"UInt64", "uint64", "u64", Family::Real, Scalar::U64},
    {"Bool", "bool", "bool", Family::Real, Scalar::Bool},
    {"Float8_e4m3fn", "float8_e4m3fn", "float8_e4m3fn", Family::Real, Scalar::E4M3FN},
    {"Float8_e4m3fnuz", "float8_e4m3fnuz", "float8_e4m3fnuz", Family::Real, Scalar::E4M3FNUZ},
    {"Float8_e5m2", "float8_e5m2", "float8_e5m2", Family::Real, Scalar::E5M2},
    {"Float8_e5m2fnuz", "float8_e5m2fnuz", "float8_e5m2fnuz", Family::Real, Scalar::E5M2FNUZ},
    {"Float8_e8m0fnu", "float8_e8m0fnu", "float8_e8m0fnu", Family::Real, Scalar::E8M0},
    {"Float4_e2m1fn_x2", "float4_e2m1fn_x2", "float4_e2m1fn_x2", Family::Float4, Scalar::U8, 2},
    {"ComplexHalf", "complex32", "c32", Family::Complex, Scalar::F16},
    {"BComplex32", "bcomplex32", "bcomplex32", Family::Complex, Scalar::BF16},
    {"ComplexFloat", "complex64", "c64", Family::Complex, Scalar::F32},
    {"ComplexDouble", "complex128", "c128", Family::Complex, Scalar::F64},
    {"QInt8", "qint8", "qint8", Family::Quantized, Scalar::I8},
    {"QUInt8", "quint8", "quint8", Family::Quantized, Scalar::U8},
    {"QInt32", "qint32", "qint32", Family::Quantized, Scalar::I32},
    {"QUInt4x2", "quint4x2", "quint4x2", Family::Quantized, Scalar::U8, 2},
    {"QUInt2x4", "quint2x4", "quint2x4", Family::Quantized, Scalar::U8, 4},
};

/// The row for a PyTorch name, or null.
inline const Dtype* dtype_named(std::string_view name) {
  for (const Dtype& dtype : kDtypes) {
    if (dtype.name == name) return &dtype;
  }
  return nullptr;
}

inline std::string_view dtype_label(std::string_view name) {
  const Dtype* dtype = dtype_named(name);
  return dtype == nullptr ? name : dtype->label;
}

LOVELY_END_DETAIL
