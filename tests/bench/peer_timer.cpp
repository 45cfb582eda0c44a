// Times lovely on a tensor of peer_bench.py, which passes its `_cdata`.
#include <lovely/summarize.hpp>

#include "bench/measure.hpp"

/// The seconds that `calls` lines take.
extern "C" double seconds_for_lines(c10::TensorImpl* impl, int calls) {
  const at::Tensor t(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
  return lovely::bench::seconds([&] {
    for (int call = 0; call < calls; ++call) (void)to_string(lovely::summarize(t));
  });
}
