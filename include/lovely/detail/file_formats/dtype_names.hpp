// What file formats call the dtypes. Includes no LibTorch header.
#pragma once

#include <string_view>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// A name is empty where the format lacks the dtype.
struct FileDtype {
  std::string_view torch;
  std::string_view safetensors;
  /// Without the character for the byte order.
  std::string_view numpy;
};

inline constexpr FileDtype kFileDtypes[] = {
    {"bool", "BOOL", "b1"},
    {"uint8", "U8", "u1"},
    {"uint16", "U16", "u2"},
    {"uint32", "U32", "u4"},
    {"uint64", "U64", "u8"},
    {"int8", "I8", "i1"},
    {"int16", "I16", "i2"},
    {"int32", "I32", "i4"},
    {"int64", "I64", "i8"},
    {"float16", "F16", "f2"},
    {"bfloat16", "BF16", ""},
    {"float32", "F32", "f4"},
    {"float64", "F64", "f8"},
    {"complex64", "C64", "c8"},
    {"complex128", "", "c16"},
    {"float8_e4m3fn", "F8_E4M3", ""},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", ""},
    {"float8_e5m2", "F8_E5M2", ""},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", ""},
    {"float8_e8m0fnu", "F8_E8M0", ""},
    {"float4_e2m1fn_x2", "F4", ""},
};

/// The name in the format `to` of what the format `from` calls `name`; "" if there is none.
inline std::string_view translate_dtype(std::string_view name, std::string_view FileDtype::*from,
                                        std::string_view FileDtype::*to) {
  for (const FileDtype& dtype : kFileDtypes) {
    if (!name.empty() && dtype.*from == name) return dtype.*to;
  }
  return "";
}

LOVELY_END_DETAIL
