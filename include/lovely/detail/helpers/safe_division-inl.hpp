// The definitions of what lovely/safe_division.hpp declares.
#pragma once

#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "lovely/detail/helpers/promotion.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/safe_division.hpp"

LOVELY_BEGIN_DETAIL

/// x / |x|. LibTorch's `sgn` is NaN for a complex denormal, so the larger part is first scaled
/// to 1.
inline at::Tensor direction_of(const at::Tensor& x) {
  if (!x.is_complex()) return x.sign();
  const at::Tensor parts = at::view_as_real(x);
  return at::view_as_complex(parts.div(parts.abs().amax(-1, true))).sgn();
}

/// How far each element of `x`, which is detached and not empty, has to move.
inline at::Tensor steps_from_zero(const at::Tensor& x, double safety_factor, FloatRange range) {
  const Scalar part = dtype_of(x).scalar;
  const double largest = range_of(part).largest;
  const double factor =
      std::min(safety_factor * (part == Scalar::F64 ? 0x1p-52 : 0x1p-23), largest);
  const at::Tensor skipped = x.isfinite().logical_not();
  const at::Tensor top = x.abs().masked_fill(skipped, 0).max().clamp_max(largest);
  const at::Tensor delta =
      top.masked_fill(top.eq(0), 1).mul(factor).clamp(range.smallest_normal, largest);
  return direction_of(x).masked_fill(x.eq(0), 1).masked_fill(skipped, 0).mul(delta);
}

/// x + steps, but a finite x stops at ±largest and keeps its gradient there.
inline at::Tensor add_within(const at::Tensor& x, const at::Tensor& steps, double largest) {
  const at::Tensor moved = x.add(steps);
  const at::Tensor too_far = moved.detach().abs().gt(largest).logical_and(x.isfinite());
  return at::where(too_far, x.sub(x.detach()).add(moved.detach().clamp(-largest, largest)), moved);
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API at::Tensor prepare_for_safe_division(const at::Tensor& t, double safety_factor) {
  const auto types = detail::promotion_of("prepare_for_safe_division", "the tensor", t);
  TORCH_CHECK_VALUE(
      detail::is_finite(safety_factor) && safety_factor >= 0,
      "lovely::prepare_for_safe_division: safety_factor must be finite and at least 0, ",
      "but got ", safety_factor);
  if (t.numel() == 0 || t.is_meta()) return t.to(types.result).clone();
  const detail::FloatRange range = detail::range_of(detail::dtype_of(types.result).scalar);
  const at::Tensor x = t.to(types.work).resolve_conj();
  const at::Tensor steps = detail::steps_from_zero(x.detach(), safety_factor, range);
  if (!x.is_complex()) return detail::add_within(x, steps, range.largest).to(types.result);
  const at::Tensor parts =
      detail::add_within(at::view_as_real(x), at::view_as_real(steps), range.largest);
  return at::view_as_complex(parts).to(types.result);
}

}  // namespace lovely
