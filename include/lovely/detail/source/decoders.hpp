// Dense sources for strided tensors whose memory is not their values.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/dequantize.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"

LOVELY_BEGIN_DETAIL

/// The values of a negative view. Integers wrap, as they do in LibTorch.
inline at::Tensor negated(const Tensors& chunk) {
  const at::Tensor& t = chunk[0];
  const Scalar scalar = dtype_of(t).scalar;
  if (scalar == Scalar::Bool || scalar == Scalar::E8M0) cannot_read("this dtype cannot be negated");
  if (!is_floating(scalar)) {
    return reinterpret(reinterpret(t, plain_dtype_of_size(t.element_size())).neg(),
                       t.scalar_type());
  }
  if (size_of(scalar) > 1) return t.neg();
  const at::Tensor bits = reinterpret(t, c10::kByte);
  at::Tensor flipped = bits.bitwise_xor(0x80);
  // The fnuz types have one zero, and their NaN where a negative zero would be.
  if (scalar == Scalar::E4M3FNUZ || scalar == Scalar::E5M2FNUZ) {
    flipped = at::where(bits.bitwise_and(0x7f).eq(0), bits, flipped);
  }
  return reinterpret(flipped, t.scalar_type());
}

/// Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6; the fourth bit is the sign.
inline at::Tensor decoded_float4(const Tensors& chunk) {
  const at::Tensor codes =
      at::stack({chunk[0].bitwise_and(15), chunk[0].bitwise_right_shift(4)}, -1);
  const at::Tensor step = codes.bitwise_and(7).to(c10::kFloat);
  const at::Tensor size = step.mul(0.5).maximum(step.sub(2)).maximum(step.mul(2).sub(8));
  return at::where(codes.ge(8), size.neg(), size);
}

inline at::Tensor negated_float4(const Tensors& chunk) { return decoded_float4(chunk).neg(); }

/// What `dequantized` gives, in one pass, for bytes on the host with long runs in one channel;
/// else undefined.
inline at::Tensor dequantized_by_runs(const Tensors& chunk) {
  const at::Tensor& bytes = chunk[0];
  if (!bytes.is_cpu() || bytes.element_size() != 1 || !bytes.is_contiguous() ||
      chunk[1].scalar_type() != c10::kDouble || chunk[2].scalar_type() != c10::kLong)
    return {};
  int64_t run = 1;
  int64_t dims = bytes.dim();
  while (dims > 0 && chunk[1].stride(dims - 1) == 0) run *= bytes.size(--dims);
  if (run < 8) return {};
  const auto of_each_run = [&](const at::Tensor& t) {
    const auto kept = static_cast<size_t>(dims);
    return t.as_strided(t.sizes().slice(0, kept), t.strides().slice(0, kept)).contiguous();
  };
  const at::Tensor scales = of_each_run(chunk[1]);
  const at::Tensor zeros = of_each_run(chunk[2]);
  at::Tensor values = bytes.new_empty(bytes.sizes(), c10::kFloat);
  auto* const first = static_cast<float*>(values.data_ptr());
  const auto decode =
      bytes.scalar_type() == c10::kChar ? dequantize_run<int8_t> : dequantize_run<uint8_t>;
  for (int64_t i = 0; i < scales.numel(); ++i)
    decode(first_element(bytes) + i * run, static_cast<size_t>(run),
           static_cast<double>(load<int64_t>(first_element(zeros) + 8 * i)),
           load<double>(first_element(scales) + 8 * i), first + i * run);
  return values;
}

/// `chunk` holds the integers, the scales and the zero points. Each step is done in the dtype of
/// its operand, which makes the result round as LibTorch's does.
inline at::Tensor dequantized(const Tensors& chunk) {
  if (at::Tensor values = dequantized_by_runs(chunk); values.defined()) return values;
  const at::Tensor offset = chunk[0].to(chunk[2].scalar_type()).sub(chunk[2]);
  return offset.to(chunk[1].scalar_type()).mul(chunk[1]).to(c10::kFloat);
}

/// The integers of a packed tensor at the sizes, strides and offset of `places`.
inline at::Tensor unpacked_integers(const at::Tensor& t, const at::Tensor& places) {
  const int packed = dtype_of(t).packed;
  const at::TensorOptions options = at::TensorOptions(t.device()).dtype(c10::kLong);
  at::Tensor index = at::full({}, places.storage_offset(), options);
  for (int64_t dim = 0; dim < places.dim(); ++dim) {
    index = index.unsqueeze(-1).add(at::arange(places.size(dim), options), places.stride(dim));
  }
  const auto held = static_cast<int64_t>(t.storage().nbytes());
  const at::Tensor bytes =
      view_of_storage(t, c10::kByte, {held}, {1}, 0).take(index.div(packed, "floor"));
  const int bits = 8 / packed;
  return bytes.bitwise_right_shift(index.remainder_(packed).mul_(bits).to(c10::kByte))
      .bitwise_and((1 << bits) - 1);
}

inline bool is_per_tensor(c10::QScheme scheme) {
  return scheme == c10::kPerTensorAffine || scheme == c10::kPerTensorSymmetric;
}

inline at::Tensor every_byte() { return at::arange(256, c10::kInt).to(c10::kByte); }

/// The ByteCode of quantized inputs, if all their elements have the same scale.
inline std::optional<ByteCode> quantized_code(const at::Tensor& t, const Tensors& inputs) {
  Tensors parameters{inputs[1], inputs[2]};
  drop_repeats(parameters);
  if (parameters[0].numel() > 1 || t.element_size() > 1) return std::nullopt;
  const auto values_of = [&](const at::Tensor& integers) {
    return dequantized({integers, parameters[0].view({1}), parameters[1].view({1})});
  };
  const int packed = dtype_of(t).packed;
  if (packed == 1)
    return ByteCode{inputs[0],
                    values_of(reinterpret(every_byte(), inputs[0].scalar_type())).view({256, 1})};

  const at::Tensor& places = inputs[0];
  if (!places.is_non_overlapping_and_dense() || places.storage_offset() % packed != 0)
    return std::nullopt;
  const int bits = 8 / packed;
  const at::Tensor shifts = at::arange(0, 8, bits, c10::kByte);
  const int64_t first = places.storage_offset() / packed;
  const int64_t whole = places.numel() / packed;
  ByteCode code{view_of_storage(t, c10::kByte, {whole}, {1}, first),
                values_of(every_byte().unsqueeze(1).bitwise_right_shift(shifts).bitwise_and(
                    (1 << bits) - 1))};
  if (const int64_t rest = places.numel() % packed; rest > 0) {
    const auto last = load<uint8_t>(first_element(code.bytes) + whole);
    code.rest = code.values[last].narrow(0, 0, rest);
  }
  return code;
}

inline DenseSource quantized_source(const at::Tensor& t) {
  const at::Tensor integers = reinterpret(t, c10::toUnderlying(t.scalar_type()));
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
  const auto code = [t](const Tensors& inputs) { return quantized_code(t, inputs); };
  if (dtype_of(t).packed == 1)
    return DenseSource({integers, parameters[0], parameters[1]}, dequantized, 1, code);

  // Packed values have no addresses to view, so a meta tensor is cut into chunks in their place.
  const auto extent = static_cast<int64_t>(extent_of(t).second) + 1;
  const at::Tensor places =
      at::empty_strided({extent}, {1}, at::device(c10::kMeta).dtype(c10::kByte))
          .as_strided(t.sizes(), t.strides(), t.storage_offset());
  return DenseSource(
      {places, parameters[0], parameters[1]},
      [t](const Tensors& chunk) {
        return dequantized({unpacked_integers(t, chunk[0]), chunk[1], chunk[2]});
      },
      1, code);
}

/// The values of a strided tensor that is neither quantized nor opaque.
inline DenseSource strided_source(const at::Tensor& t) {
  require_storage(t);
  const Family family = dtype_of(t).family;
  if (family == Family::Float4) {
    const auto decode = t.is_neg() ? negated_float4 : decoded_float4;
    return DenseSource({reinterpret(t, c10::kByte)}, decode, 2, [decode](const Tensors& inputs) {
      return ByteCode{inputs[0], decode({every_byte()})};
    });
  }
  if (t.is_neg() && family == Family::Real) {
    return DenseSource({reinterpret(t, t.scalar_type())}, negated);
  }
  return DenseSource({t});
}

LOVELY_END_DETAIL
