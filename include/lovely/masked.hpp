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
[[nodiscard]] LOVELY_API at::Tensor masked_mean_over_active_rows(const at::Tensor& values,
                                                                 const at::Tensor& mask);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/masked-inl.hpp"
#endif
