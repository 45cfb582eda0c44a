// The definitions of what lovely/safe_division.hpp declares.
#pragma once

#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <vector>

#include "lovely/detail/helpers/promotion.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/safe_division.hpp"

LOVELY_BEGIN_DETAIL

/// x / |x| for a complex x. LibTorch's `sgn` is NaN for a denormal, so the larger part is first
/// scaled to 1.
inline at::Tensor direction_of(const at::Tensor& x) {
  const at::Tensor parts = at::view_as_real(x);
  return at::view_as_complex(parts.div(parts.abs().amax(-1, true))).sgn();
}

/// `x` is detached and not empty.
inline at::Tensor largest_finite_magnitude(const at::Tensor& x) {
  // The lazy device lacks nan_to_num, which is the quicker way.
  if (!x.is_complex() && x.is_cpu()) return x.abs().nan_to_num(0, 0).max();
  return x.abs()
      .masked_fill(x.isfinite().logical_not(), 0)
      .max()
      .clamp_max(range_of(dtype_of(x).scalar).largest);
}

inline at::Tensor delta_for(const at::Tensor& top, double safety_factor, FloatRange range) {
  const Scalar part = dtype_of(top).scalar;
  const double largest = range_of(part).largest;
  const double factor =
      std::min(safety_factor * (part == Scalar::F64 ? 0x1p-52 : 0x1p-23), largest);
  return top.masked_fill(top.eq(0), 1).mul(factor).clamp(range.smallest_normal, largest);
}

/// x + steps, but a finite x stops at ±largest. If `keeps_gradient`, it has its gradient there too.
inline at::Tensor add_within(const at::Tensor& x, const at::Tensor& steps, double largest,
                             bool keeps_gradient) {
  const at::Tensor moved = x.add(steps);
  if (!keeps_gradient) {
    const at::Tensor bound = x.abs().clamp_min(largest);
    return moved.minimum(bound).maximum(bound.neg());
  }
  const at::Tensor too_far = moved.detach().abs().gt(largest).logical_and(x.isfinite());
  return at::where(too_far, x.sub(x.detach()).add(moved.detach().clamp(-largest, largest)), moved);
}

inline at::Tensor moved_from_zero(const at::Tensor& x, const at::Tensor& delta, double largest,
                                  bool keeps_gradient) {
  const at::Tensor fixed = x.detach();
  // Adding 0 makes a negative zero positive.
  if (!x.is_complex()) return add_within(x, delta.copysign(fixed.add(0)), largest, keeps_gradient);
  const at::Tensor steps = direction_of(fixed)
                               .masked_fill(fixed.eq(0), 1)
                               .masked_fill(fixed.isfinite().logical_not(), 0)
                               .mul(delta);
  return at::view_as_complex(
      add_within(at::view_as_real(x), at::view_as_real(steps), largest, keeps_gradient));
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API at::Tensor prepare_for_safe_division(const at::Tensor& t, double safety_factor) {
  const auto types = detail::promotion_of("prepare_for_safe_division", "the tensor", t);
  LOVELY_ENSURE_VALUE(
      detail::is_finite(safety_factor) && safety_factor >= 0,
      "lovely::prepare_for_safe_division: safety_factor must be finite and at least 0, ",
      "but got ", safety_factor);
  if (t.numel() == 0 || t.is_meta()) return t.to(types.result).clone();

  const detail::FloatRange range = detail::range_of(detail::dtype_of(types.result).scalar);
  const auto widened = [&](const at::Tensor& x) { return x.to(types.work).resolve_conj(); };
  const int64_t chunk = t.is_cpu() ? 1 << 16 : 1 << 21;
  if (t.numel() <= chunk) {
    const at::Tensor x = widened(t);
    const at::Tensor delta =
        detail::delta_for(detail::largest_finite_magnitude(x.detach()), safety_factor, range);
    return detail::moved_from_zero(x, delta, range.largest, true).to(types.result);
  }

  // A copy has the gradient that we want, and its values are then replaced a chunk at a time.
  at::Tensor result = t.to(types.result, /*non_blocking=*/false, /*copy=*/true);
  const std::vector<int64_t> dims = detail::dims_by_stride(result);
  const detail::Tensors both{t.detach().permute(dims), result.detach().permute(dims)};
  at::Tensor top;
  detail::for_each_chunk(both, chunk, [&](const detail::Tensors& part) {
    const at::Tensor own = detail::largest_finite_magnitude(widened(part[0]));
    top = top.defined() ? top.maximum(own) : own;
  });
  const at::Tensor delta = detail::delta_for(top, safety_factor, range);
  detail::for_each_chunk(both, chunk, [&](const detail::Tensors& part) {
    part[1].copy_(detail::moved_from_zero(widened(part[0]), delta, range.largest, false));
  });
  return result;
}

}  // namespace lovely
