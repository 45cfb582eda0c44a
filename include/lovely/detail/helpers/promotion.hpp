// The dtypes in which the arithmetic helpers work.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"

LOVELY_BEGIN_DETAIL

struct Promotion {
  /// As in true division, integers and bools give the default dtype.
  c10::ScalarType result;
  /// The dtype to compute in: that of the result, but with at least 32 bits to each part.
  c10::ScalarType work;
};

inline Promotion promotion_of(const char* function, const char* name, const at::Tensor& t) {
  check_strided(function, name, t);
  const Dtype& dtype = dtype_of(t);
  LOVELY_ENSURE_TYPE(dtype.family == Family::Real || dtype.family == Family::Complex,
                     "lovely::", function, ": ", name,
                     " must have a real or complex dtype, but got ", dtype.name);
  const c10::ScalarType result =
      is_floating(dtype.scalar) ? t.scalar_type() : c10::get_default_dtype_as_scalartype();
  if (size_of(dtype_of(result).scalar) >= 4) return {result, result};
  return {result, t.is_complex() ? c10::kComplexFloat : c10::kFloat};
}

LOVELY_END_DETAIL
