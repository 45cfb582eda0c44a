// The definitions of what lovely/split.hpp declares.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/split.hpp"

namespace lovely {

LOVELY_API std::vector<std::vector<at::Tensor>> split_2d(
    const at::Tensor& t, std::optional<int64_t> max_batch_size,
    std::optional<int64_t> max_sequence_length) {
  detail::check_strided("split_2d", "the tensor", t);
  LOVELY_ENSURE_VALUE(t.dim() >= 2,
                      "lovely::split_2d: the tensor must have at least 2 dimensions, ",
                      "but got the shape ", t.sizes());
  const auto step = [&](const char* name, std::optional<int64_t> limit, int64_t dim) {
    detail::check_at_least("split_2d", name, limit.value_or(1), 1);
    return std::clamp<int64_t>(t.size(dim), 1, limit.value_or(INT64_MAX));
  };
  const int64_t rows = step("max_batch_size", max_batch_size, 0);
  const int64_t columns = step("max_sequence_length", max_sequence_length, 1);
  std::vector<std::vector<at::Tensor>> chunks;
  for (const at::Tensor& row : t.split(rows, 0)) chunks.push_back(row.split(columns, 1));
  return chunks;
}

}  // namespace lovely
