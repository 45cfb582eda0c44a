// Runs the text of the CUDA kernels on CPU threads.
#pragma once

#include "lovely/detail/reduce/cuda/kernel_text.hpp"

namespace lovely::test {

struct Launch {
  int scalar;
  unsigned blocks;
  unsigned threads;
  detail::cuda_kernel::Array array;
  detail::cuda_kernel::Partial* partials;
  /// Null to scan; else to count.
  const detail::cuda_kernel::GivenEdges* edges;
};

/// One thread for each of a block's, and the blocks one after another.
void emulate(const Launch& launch);

}  // namespace lovely::test
