// One summary of a tensor that is spread over ranks.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/detail/shards/ranks.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/shards.hpp"

namespace lovely {

/// Gives every rank the summary of all the `local` tensors, as if joined along their first
/// dimension. `group` points to a c10d::ProcessGroup or c10d::Backend, and all ranks must call.
///
///     auto whole = lovely::summarize_shards(shard, process_group);
///     if (rank == 0) std::cout << whole << '\n';
///
/// Takes at most two small collectives. Shards may be uneven, empty or undefined. If dtypes differ
/// or a shard cannot be read, every rank gets an `unreadable` summary that says so. Deterministic.
/// Gradients, slices and `repr` are left out.
template <class GroupPointer>
[[nodiscard]] ShardSummary summarize_shards(const at::Tensor& local, const GroupPointer& group,
                                            const Options& options = default_options()) {
  return detail::summarize_ranks(local, detail::ranks_of(group), options);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/shards/shards-inl.hpp"
#endif
