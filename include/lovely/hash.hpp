// Fingerprints of tensors. People store them: docs/helpers.md fixes the bytes for good.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "lovely/detail/config.hpp"

namespace lovely {

/// XXH64, with seed 0, of the logical elements' bytes in row-major order. Python gets the same
/// number from `xxhash.xxh64(t.numpy().tobytes()).intdigest()`.
///
/// Strides, layout, device and the conjugate and negative bits do not matter; order does, and 0
/// differs from -0. It streams the logical size through at most 4 MiB on the host. Throws
/// c10::Error for a tensor without data.
[[nodiscard]] LOVELY_API uint64_t hash_tensor_data(const at::Tensor& t);

/// Like hash_tensor_data, but also covers the dtype and the shape.
///
///     log << lovely::hash(weights);  // The same on every machine and in every release.
[[nodiscard]] LOVELY_API uint64_t hash(const at::Tensor& t);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/hash-inl.hpp"
#endif
