// The mean of a padded batch.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"

namespace lovely {

/// The mean of each row's active positions, then the mean over the rows that have any, each row
/// weighing the same; 0 if none has. Both tensors are (batch, sequence), and nonzero is active.
///
///     // [[1, 3], [5, 7]] gives 4 with all active, and 2 with the second row masked.
///     auto loss = lovely::masked_mean_over_active_rows(token_losses, attention_mask);
///
/// Masked values, NaN and Inf included, reach neither the result nor the gradient, which is exactly
/// zero there. The result is 0-d, in the dtype of `values`, or the default one for integers; it is
/// summed in at least float32. No host sync. Throws c10::Error if shapes or devices differ.
LOVELY_API at::Tensor masked_mean_over_active_rows(const at::Tensor& values,
                                                   const at::Tensor& mask);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/promotion.hpp"

namespace lovely {

LOVELY_API at::Tensor masked_mean_over_active_rows(const at::Tensor& values,
                                                   const at::Tensor& mask) {
  constexpr const char* kName = "masked_mean_over_active_rows";
  const detail::Promotion types = detail::promotion_of(kName, "values", values);
  detail::promotion_of(kName, "mask", mask);
  TORCH_CHECK_VALUE(values.dim() == 2 && values.sizes() == mask.sizes(), "lovely::", kName,
                    ": values and mask must have the same shape (batch, sequence), but got ",
                    values.sizes(), " and ", mask.sizes());
  TORCH_CHECK_VALUE(values.device() == mask.device(), "lovely::", kName,
                    ": values and mask must be on the same device, but got ", values.device(),
                    " and ", mask.device());

  // Shapes only: some operators below have no meta kernel outside Python.
  if (values.is_meta()) return values.to(types.result).sum();

  const at::Tensor active = mask.to(c10::kBool);
  const at::Tensor kept = values.to(types.work).masked_fill(active.logical_not(), 0);
  // Huge values are scaled down, exactly, so that their sum is as finite as their mean.
  const at::Tensor huge = kept.detach().abs().gt(0x1p64).any();
  const at::Tensor scale = huge.new_ones({}, c10::kFloat).masked_fill(huge, 0x1p-40);
  const at::Tensor counts = active.sum(1);
  const at::Tensor row_means = kept.mul(scale).sum(1).div(counts.clamp_min(1));
  return row_means.sum().div(counts.gt(0).sum().clamp_min(1)).div(scale).to(types.result);
}

}  // namespace lovely
#endif
