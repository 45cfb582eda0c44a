// What the exchange needs of a process group, without LibTorch's distributed headers.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/options.hpp"
#include "lovely/types/shards.hpp"

namespace lovely::detail {

struct Ranks {
  int count;
  /// The group takes no CPU tensors.
  bool needs_accelerator;
  std::function<void(std::vector<std::vector<at::Tensor>>& all, std::vector<at::Tensor>& own)>
      gather;
};

/// Defined in shards-inl.hpp.
LOVELY_API ShardSummary summarize_ranks(const at::Tensor& local, const Ranks& ranks,
                                        const Options& options);

/// A ProcessGroup lists its devices. A Backend tells only its name.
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
  return name.rfind("nccl", 0) == 0 || name == "xccl";  // There are also nccl2 and nccl-lazy.
}

template <class GroupPointer>
Ranks ranks_of(const GroupPointer& group) {
  LOVELY_ENSURE_VALUE(group,
                      "lovely::summarize_shards: the process group must exist, but got null");
  const auto gather = [&](auto& all, auto& own) { group->allgather(all, own)->wait(); };
  return {group->getSize(), lacks_cpu(*group, 0), gather};
}

}  // namespace lovely::detail
