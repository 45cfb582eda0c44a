// Takes off the wrappers of functorch and functionalization.
#pragma once

#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/ops/movedim.h>

// After functorch's header, whose calls it would otherwise make ambiguous.
#include <ATen/LegacyBatchedTensorImpl.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lovely/detail/scopes.hpp"
#include "lovely/detail/storage.hpp"

LOVELY_BEGIN_DETAIL

struct Unwrapped {
  at::Tensor tensor;
  /// Some of its first dimensions are batches that vmap hid.
  bool batched = false;
};

/// Call it outside RawOperatorScope: pending functional updates must be applied where a tracer
/// sees them, as they would be by the tensor's next use.
inline Unwrapped unwrap(at::Tensor t) {
  std::vector<int64_t> batch_dims;  // Outermost wrapper first.
  while (true) {
    const c10::DispatchKeySet keys = t.key_set();
    if (keys.has(c10::DispatchKey::FuncTorchBatched)) {
      const auto* wrapper = at::functorch::unsafeGetBatchedImpl(t);
      batch_dims.push_back(wrapper->bdim());
      t = at::Tensor(wrapper->value());
    } else if (keys.has(c10::DispatchKey::Batched)) {  // The older vmap, which autograd uses.
      const auto* wrapper = at::unsafeGetBatchedImpl(t);
      std::vector<int64_t> dims;
      for (const at::BatchDim& it : wrapper->bdims()) dims.push_back(it.dim());
      std::sort(dims.begin(), dims.end());
      batch_dims.insert(batch_dims.end(), dims.begin(), dims.end());
      t = at::Tensor(wrapper->value());
    } else if (keys.has(c10::DispatchKey::FuncTorchGradWrapper)) {
      const std::optional<at::Tensor> inner = inside_grad_wrapper(t);
      if (!inner) cannot_read("functorch gradient wrapper of an unknown LibTorch");
      t = *inner;
    } else if (keys.has(c10::DispatchKey::Functionalize) && !keys.has(c10::DispatchKey::Python) &&
               t.device().type() != c10::kLazy && t.device().type() != c10::kXLA) {
      // Those two devices keep the wrapper, which is what gives them views.
      at::functionalization::impl::sync(t);
      t = at::functionalization::impl::from_functional_tensor(t);
    } else {
      break;
    }
  }
  if (batch_dims.empty() || t.is_nested()) return {t, !batch_dims.empty()};

  const RawOperatorScope raw;
  int64_t moved = 0;
  for (auto dim = batch_dims.rbegin(); dim != batch_dims.rend(); ++dim, ++moved) {
    if (*dim != 0) t = at::movedim(t, moved + *dim, moved);
  }
  return {t, true};
}

LOVELY_END_DETAIL
