// The definitions of what lovely/masked.hpp declares.
#pragma once

#include "lovely/detail/helpers/promotion.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/masked.hpp"

namespace lovely {

LOVELY_API at::Tensor masked_mean_over_active_rows(const at::Tensor& values,
                                                   const at::Tensor& mask) {
  constexpr const char* kName = "masked_mean_over_active_rows";
  const detail::Promotion types = detail::promotion_of(kName, "values", values);
  detail::promotion_of(kName, "mask", mask);
  LOVELY_ENSURE_VALUE(values.dim() == 2 && values.sizes() == mask.sizes(), "lovely::", kName,
                      ": values and mask must have the same shape (batch, sequence), but got ",
                      values.sizes(), " and ", mask.sizes());
  LOVELY_ENSURE_VALUE(values.device() == mask.device(), "lovely::", kName,
                      ": values and mask must be on the same device, but got ", values.device(),
                      " and ", mask.device());

  // A meta result needs only its shape, and some operators below have no meta kernel in C++.
  if (values.is_meta()) return values.to(types.result).sum();

  const at::Tensor active = mask.to(c10::kBool);
  const at::Tensor kept = values.to(types.work).masked_fill(active.logical_not(), 0);
  const at::Tensor counts = active.sum(1);
  const auto mean = [&](const at::Tensor& x) {
    return x.sum(1).div(counts.clamp_min(1)).sum().div(counts.gt(0).sum().clamp_min(1));
  };
  // Huge values are scaled down, exactly, so that their sum is as finite as their mean. A gradient
  // would overflow on its way back through that scale, so it flows through a second term, which is
  // zero but for any NaN or Inf.
  const at::Tensor finite = kept.detach().masked_fill(kept.detach().isfinite().logical_not(), 0);
  const at::Tensor huge = finite.abs().gt(0x1p64).any();
  const at::Tensor scale = huge.new_ones({}, c10::kFloat).masked_fill(huge, 0x1p-40);
  return mean(finite.mul(scale)).div(scale).add(mean(kept.sub(finite))).to(types.result);
}
}  // namespace lovely
