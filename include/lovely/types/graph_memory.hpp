// What a tensor's autograd graph keeps alive. Includes no LibTorch header.
#pragma once

#include <cstdint>

namespace lovely {

/// A part of a Description and of a Graph.
struct GraphMemory {
  /// The backward nodes. Each takes some hundred bytes of the host's memory.
  int64_t nodes = 0;
  /// The storages that those have saved, each once, without the parameters and the tensor's own.
  /// A backward pass frees them.
  uint64_t saved_bytes = 0;
  /// The nodes that do not tell what they have saved, such as TorchScript's and Python's.
  int64_t unread_nodes = 0;
};

}  // namespace lovely
