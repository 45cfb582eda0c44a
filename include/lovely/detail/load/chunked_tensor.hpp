// A tensor whose blocks lie in the shards of a distributed checkpoint, read as if it were one.
#pragma once

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/load/torch_archive.hpp"
#include "lovely/detail/process.hpp"

LOVELY_BEGIN_DETAIL

/// A block of a tensor.
struct Box {
  std::vector<int64_t> offsets;
  std::vector<int64_t> sizes;
};

struct StoredChunk {
  Box box;
  /// A file of `torch.save`, and the name of the shard that has it.
  Bytes bytes;
  std::string shard;
};

/// Whether the chunks fill the tensor, with no gap and no overlap. Each index along each axis gets
/// a scrambled weight, and each element the product of its own. The chunks must weigh as much as
/// the whole, which takes linear time where comparing all pairs would not.
inline bool fill_exactly(const std::vector<StoredChunk>& chunks,
                         const std::vector<int64_t>& sizes) {
  constexpr Wide kPrime = (Wide{1} << 61U) - 1;
  const auto weight_before = [](size_t axis, int64_t index) {
    uint64_t bits = static_cast<uint64_t>(index) * 131 + axis;
    for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 29U) * 0x9e3779b97f4a7c15U;
    return static_cast<Wide>(bits);
  };
  const auto weight_of = [&](const Box& box) {
    Wide weight = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const Wide along = weight_before(axis, box.offsets[axis] + box.sizes[axis]) -
                         weight_before(axis, box.offsets[axis]);
      weight = weight * (along % kPrime) % kPrime;
    }
    return weight;
  };
  Wide rest = weight_of({std::vector<int64_t>(sizes.size()), sizes});
  for (const StoredChunk& chunk : chunks) rest -= weight_of(chunk.box);
  return rest % kPrime == 0;
}

/// The row-major bytes of the whole tensor. A chunk is opened when it is first read.
class ChunkedTensor final : public Input {
 public:
  ChunkedTensor(std::vector<StoredChunk> chunks, const std::vector<int64_t>& sizes,
                c10::ScalarType type)
      : chunks_(std::move(chunks)),
        opened_(chunks_.size()),
        whole_(row_major(sizes)),
        type_(type) {}

  /// The range is one of whole elements.
  void read(uint64_t offset, char* to, size_t count) const override {
    const size_t width = c10::elementSize(type_);
    std::memset(to, 0, count);
    const auto end = static_cast<int64_t>((offset + count) / width);
    for (auto first = static_cast<int64_t>(offset / width); first < end;) {
      const Box box = largest_box(first, end);
      const at::Tensor target =
          at::from_blob(to, box.sizes, plain_dtype_of_size(static_cast<int64_t>(width)));
      for (size_t i = 0; i < chunks_.size(); ++i) copy_overlap(i, box, target);
      first += target.numel();
      to += target.nbytes();
    }
  }

 private:
  /// The longest run of elements from `first` on, and before `end`, that is a block.
  Box largest_box(int64_t first, int64_t end) const {
    Box box{unravel(first, whole_.sizes), whole_.sizes};
    for (size_t axis = 0; axis < box.sizes.size(); ++axis) {
      const int64_t stride = whole_.strides[axis];
      const int64_t rows = first % stride == 0 ? (end - first) / stride : 0;
      box.sizes[axis] = std::clamp<int64_t>(rows, 1, whole_.sizes[axis] - box.offsets[axis]);
      if (rows > 0) break;
    }
    return box;
  }

  void copy_overlap(size_t index, const Box& box, at::Tensor target) const {
    const Box& own = chunks_[index].box;
    Box shared = box;
    for (size_t axis = 0; axis < box.sizes.size(); ++axis) {
      shared.offsets[axis] = std::max(box.offsets[axis], own.offsets[axis]);
      shared.sizes[axis] =
          std::min(box.offsets[axis] + box.sizes[axis], own.offsets[axis] + own.sizes[axis]) -
          shared.offsets[axis];
      if (shared.sizes[axis] <= 0) return;
    }
    try {
      at::Tensor source = open(index);
      for (size_t axis = 0; axis < box.sizes.size(); ++axis) {
        const auto dim = static_cast<int64_t>(axis);
        source = source.narrow(dim, shared.offsets[axis] - own.offsets[axis], shared.sizes[axis]);
        target = target.narrow(dim, shared.offsets[axis] - box.offsets[axis], shared.sizes[axis]);
      }
      source = in_memory(source).resolve_conj().resolve_neg();
      target.copy_(reinterpret(source, target.scalar_type()));
    } catch (const std::exception& error) {
      refuse("its shard " + quoted_text(chunks_[index].shard) +
             " cannot be read: " + cause_of(error));
    }
  }

  at::Tensor open(size_t index) const {
    if (const ProcessLock lock; opened_[index].defined()) return opened_[index];
    Collector collector;
    read_saved_value(chunks_[index].bytes, "", collector);
    const at::Tensor t = collector.file.contains("")
                             ? FileAccess::without_reading(collector.file, "")
                             : at::Tensor();
    if (!t.defined() || t.is_nested() || t.layout() != c10::kStrided || !t.is_cpu() ||
        t.scalar_type() != type_ || t.sizes() != chunks_[index].box.sizes)
      refuse("a chunk is not the tensor that .metadata describes");
    const ProcessLock lock;
    if (!opened_[index].defined()) opened_[index] = t;
    return opened_[index];
  }

  std::vector<StoredChunk> chunks_;
  /// They are still in their files. This needs a ProcessLock.
  mutable std::vector<at::Tensor> opened_;
  View whole_;
  c10::ScalarType type_;
};

LOVELY_END_DETAIL
