// Takes off the wrappers of functorch and functionalization.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/movedim.h>

#include <cstdint>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

struct Unwrapped {
  at::Tensor tensor;
  /// The dimension that each vmap hid, the outermost wrapper's first.
  std::vector<int64_t> batch_dims;
};

/// Applies pending functional updates. The program's own modes must be in force for that, so that
/// one that is tracing the program records them.
inline Unwrapped unwrap(const at::Tensor& wrapped) {
  Unwrapped result{wrapped, {}};
  at::Tensor& t = result.tensor;
  while (true) {
    const c10::DispatchKeySet keys = t.key_set();
    if (keys.has(c10::DispatchKey::FuncTorchBatched)) {
      t = inside_vmap_wrapper(t, result.batch_dims);
    } else if (keys.has(c10::DispatchKey::Batched)) {
      t = inside_old_vmap_wrapper(t, result.batch_dims);
    } else if (keys.has(c10::DispatchKey::FuncTorchGradWrapper)) {
      t = inside_grad_wrapper(t);
    } else if (keys.has(c10::DispatchKey::Functionalize) && !keys.has(c10::DispatchKey::Python) &&
               t.device().type() != c10::kLazy && t.device().type() != c10::kXLA) {
      // Those two devices keep the wrapper, which is what gives them views.
      t = inside_functional_wrapper(t);
    } else {
      return result;
    }
  }
}

/// A view with the dimensions that vmap hid in front.
inline at::Tensor with_batches_first(at::Tensor t, const std::vector<int64_t>& batch_dims) {
  int64_t moved = 0;
  for (auto dim = batch_dims.rbegin(); dim != batch_dims.rend() && !t.is_nested(); ++dim, ++moved) {
    if (*dim != 0) t = at::movedim(t, moved + *dim, moved);
  }
  return t;
}

LOVELY_END_DETAIL
