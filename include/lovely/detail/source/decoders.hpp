// Dense sources for strided tensors whose memory is not their values.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <cstdint>
#include <vector>

#include "lovely/detail/source/dense.hpp"

LOVELY_BEGIN_DETAIL

/// Integers wrap, as they do in LibTorch. The result has the chunk's dtype, unless that is float8.
inline at::Tensor negated(const Tensors& chunk) {
  const at::Tensor& t = chunk[0];
  const Scalar scalar = dtype_of(t).scalar;
  if (scalar == Scalar::Bool) return t;
  if (is_floating(scalar)) return (size_of(scalar) == 1 ? t.to(c10::kFloat) : t).neg();
  return reinterpret(reinterpret(t, plain_dtype_of_size(t.element_size())).neg(), t.scalar_type());
}

/// The `bits`-wide fields of each byte, lowest first, along a new last dimension.
inline at::Tensor unpack_bits(const at::Tensor& bytes, int bits) {
  Tensors fields;
  for (int shift = 0; shift < 8; shift += bits) {
    fields.push_back(bytes.bitwise_right_shift(shift).bitwise_and((1 << bits) - 1));
  }
  return at::stack(fields, -1);
}

/// Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6; the fourth bit is the sign.
inline at::Tensor decoded_float4(const Tensors& chunk) {
  const at::Tensor codes = unpack_bits(chunk[0], 4);
  const at::Tensor step = codes.bitwise_and(7).to(c10::kFloat);
  const at::Tensor size = step.mul(0.5).maximum(step.sub(2)).maximum(step.mul(2).sub(8));
  return at::where(codes.ge(8), size.neg(), size);
}

inline at::Tensor negated_float4(const Tensors& chunk) { return decoded_float4(chunk).neg(); }

/// Of the integers, the scale and the zero point. Their dtypes set the precision of each step.
inline at::Tensor dequantized(const Tensors& chunk) {
  const at::Tensor offset = chunk[0].to(chunk[2].scalar_type()).sub(chunk[2]);
  return offset.to(chunk[1].scalar_type()).mul(chunk[1]).to(c10::kFloat);
}

/// The stored integers of a quantized tensor: a view, unless they are packed.
inline at::Tensor quantized_integers(const at::Tensor& t) {
  const Dtype& dtype = dtype_of(t);
  if (dtype.packed == 1) return reinterpret(t, c10::toUnderlying(t.scalar_type()));
  const auto bytes = static_cast<int64_t>(t.storage().nbytes());
  return unpack_bits(view_of_storage(t, c10::kByte, {bytes}, {1}, 0), 8 / dtype.packed)
      .as_strided(t.sizes(), t.strides(), t.storage_offset());
}

inline bool is_per_tensor(c10::QScheme scheme) {
  return scheme == c10::kPerTensorAffine || scheme == c10::kPerTensorSymmetric;
}

inline DenseSource quantized_source(const at::Tensor& t) {
  const at::Tensor integers = quantized_integers(t);
  Tensors parameters;
  std::vector<int64_t> strides(t.sizes().size(), 0);
  if (is_per_tensor(t.qscheme())) {
    parameters = {integers.new_full({1}, t.q_scale(), c10::kFloat),
                  integers.new_full({1}, t.q_zero_point(), c10::kLong)};
  } else {
    parameters = {t.q_per_channel_scales(), t.q_per_channel_zero_points()};
    const int64_t axis = t.q_per_channel_axis();
    if (axis >= t.dim() || parameters[0].numel() != t.size(axis)) {
      cannot_read("the scales do not match the channels");
    }
    strides[static_cast<size_t>(c10::maybe_wrap_dim(axis, t.dim()))] = 1;
  }
  parameters = each_changed(parameters, [&](const at::Tensor& parameter) {
    require_storage(parameter);
    return parameter.to(t.device()).contiguous().as_strided(t.sizes(), strides);
  });
  return DenseSource({integers, parameters[0], parameters[1]}, dequantized);
}

/// For a strided tensor of a real, complex or float4 dtype.
inline DenseSource strided_source(const at::Tensor& t) {
  require_storage(t);
  const Family family = dtype_of(t).family;
  if (family == Family::Float4) {
    return DenseSource({reinterpret(t, c10::kByte)}, t.is_neg() ? negated_float4 : decoded_float4,
                       2);
  }
  if (t.is_neg() && family == Family::Real) {
    return DenseSource({reinterpret(t, t.scalar_type())}, negated);
  }
  return DenseSource({t});
}

LOVELY_END_DETAIL
