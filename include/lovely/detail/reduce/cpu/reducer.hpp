// The CPU reducer: HostReducer on tensors and on LibTorch's threads.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/thread_state.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/cpu/byte_counts.hpp"
#include "lovely/detail/reduce/cpu/host.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// at::parallel_for is inline, and serial unless the user compiles with OpenMP. TensorIterator's
/// loop is compiled into LibTorch, so we iterate over a dummy tensor with one byte for each task.
inline void run_on_torch_threads(size_t count, const std::function<void(size_t)>& task) {
  // A forked child has none of its parent's threads, and some pools would wait for them forever.
  if (stay_on_one_thread() || is_forked_child()) {
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  const at::Tensor tasks = at::empty({static_cast<int64_t>(count)}, c10::kByte);
  const auto* first = static_cast<const char*>(tasks.storage().data());
  at::TensorIterator::borrowing_nullary_op(tasks).for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t length, int64_t /*one_row*/) {
        for (int64_t i = 0; i < length; ++i) task(static_cast<size_t>(data[0] - first + i));
      },
      /*grain_size=*/1);
}

struct RepeatedPart {
  at::Tensor values;
  int64_t repeats;
};

/// Counts the bytes, in one read. The values of each byte are then a part that repeats that often.
inline std::vector<RepeatedPart> parts_of(const ByteCode& code) {
  Tensors stored{code.bytes};
  const int64_t repeats = drop_repeats(stored);
  const ByteCounts counts =
      count_bytes(strided_memory(stored[0], Strided::Order::Memory), run_on_torch_threads);
  std::vector<RepeatedPart> parts;
  for (size_t byte = 0; byte < counts.size(); ++byte) {
    if (counts[byte] > 0)
      parts.push_back({code.values[static_cast<int64_t>(byte)], counts[byte] * repeats});
  }
  if (code.rest.defined()) parts.push_back({code.rest, 1});
  return parts;
}

class CpuReducer {
 public:
  explicit CpuReducer(Encoding encoding)
      : host_(make_host_reducer(encoding, run_on_torch_threads)) {}
  explicit CpuReducer(std::unique_ptr<HostReducer> host) : host_(std::move(host)) {}

  void scan(const at::Tensor& part, int64_t repeats) {
    host_->scan(strided_memory(part, Strided::Order::Memory), repeats);
  }
  Stats stats() const { return host_->stats(); }

  void count(const at::Tensor& part, int64_t repeats, const Edges& edges) {
    host_->count(strided_memory(part, Strided::Order::Memory), repeats, edges);
  }
  EdgeCounts edge_counts(const Edges& edges) { return host_->edge_counts(edges); }

 private:
  std::unique_ptr<HostReducer> host_;
};

LOVELY_END_DETAIL
