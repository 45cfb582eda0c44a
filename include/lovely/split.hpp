// Cuts a (batch, sequence, ...) tensor into a grid.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"

namespace lovely {

/// Views `chunks[i][j]` of `t`, cut along its first two dimensions. The last ones may be smaller,
/// and an absent limit means no cut.
///
///     lovely::split_2d(at::ones({5, 10}), 2, 4);  // 3 rows of 3 views; the last is 1 x 2.
///
/// Copies nothing, and keeps autograd intact. A dimension of size 0 gives one empty chunk. Throws
/// c10::Error for fewer than two dimensions, or a limit below 1.
[[nodiscard]] LOVELY_API std::vector<std::vector<at::Tensor>> split_2d(
    const at::Tensor& t, std::optional<int64_t> max_batch_size = std::nullopt,
    std::optional<int64_t> max_sequence_length = std::nullopt);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/helpers/split-inl.hpp"
#endif
