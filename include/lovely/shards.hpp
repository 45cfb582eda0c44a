// One summary of a tensor that is spread over ranks.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <vector>

#include "lovely/summarize.hpp"

namespace lovely {

/// The summary of all the shards together, and where its bad values are.
struct ShardSummary : Summary {
  int ranks = 0;
  std::vector<int> nan_ranks;
  std::vector<int> inf_ranks;
};

/// The line, and then for instance "(NaN on ranks 1, 3)".
LOVELY_API std::string to_string(const ShardSummary& summary);

/// The JSON of a summary, with the keys "ranks", "nan_ranks" and "inf_ranks" too.
LOVELY_API std::string to_json(const ShardSummary& summary);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const ShardSummary& summary);

namespace detail {

/// All that we need of a process group.
struct Ranks {
  int count;
  /// The group takes no CPU tensors.
  bool needs_accelerator;
  std::function<void(std::vector<std::vector<at::Tensor>>& all, std::vector<at::Tensor>& own)>
      gather;
};

LOVELY_API ShardSummary summarize_ranks(const at::Tensor& local, const Ranks& ranks,
                                        const Options& options);

template <class Group>
auto lacks_cpu(Group& group, int /*preferred*/) -> decltype(group.getDeviceTypes().empty()) {
  for (const c10::Device device : group.getDeviceTypes()) {
    if (device.is_cpu()) return false;
  }
  return !group.getDeviceTypes().empty();
}

template <class Group>
bool lacks_cpu(Group& group, ...) {
  const std::string name = group.getBackendName();
  return name == "nccl" || name == "xccl";
}

}  // namespace detail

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
ShardSummary summarize_shards(const at::Tensor& local, const GroupPointer& group,
                              const Options& options = default_options()) {
  TORCH_CHECK_VALUE(group, "lovely::summarize_shards: the process group must exist, but got null");
  const auto gather = [&](auto& all, auto& own) { group->allgather(all, own)->wait(); };
  return detail::summarize_ranks(local, {group->getSize(), detail::lacks_cpu(*group, 0), gather},
                                 options);
}

}  // namespace lovely

template <>
struct fmt::formatter<lovely::ShardSummary>
    : lovely::detail::FormatsAsString<lovely::ShardSummary> {};

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/shards_text.hpp"
#include "lovely/detail/shards.hpp"

namespace lovely {

LOVELY_API ShardSummary detail::summarize_ranks(const at::Tensor& local, const Ranks& ranks,
                                                const Options& options) {
  check_options("summarize_shards", options);
  return ShardExchange(local, ranks, options).run();
}

LOVELY_API std::string to_string(const ShardSummary& summary) {
  return to_string(static_cast<const Summary&>(summary)) + detail::bad_ranks_text(summary);
}

LOVELY_API std::string to_json(const ShardSummary& summary) { return detail::shards_json(summary); }

LOVELY_API std::ostream& operator<<(std::ostream& stream, const ShardSummary& summary) {
  return detail::write_colored(stream, summary);
}

}  // namespace lovely
#endif
