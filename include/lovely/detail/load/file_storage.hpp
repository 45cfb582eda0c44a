// The storages of a file, and the tensors in memory that are made of them. See
// Note [Tensors that are still in a file].
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/tensors.hpp"
#include "lovely/detail/numeric/shapes.hpp"
#include "lovely/detail/numeric/strided.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/storage/chunks.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/detail/storage/file_data.hpp"

LOVELY_BEGIN_DETAIL

/// Use it inside `unobserved`.
class FileStorage final : public FileData {
 public:
  /// `swapped_width` is that of the groups of bytes whose order is reversed in the file.
  FileStorage(Bytes bytes, size_t swapped_width)
      : bytes_(std::move(bytes)), swapped_width_(swapped_width) {}

  /// Null for a tensor that is in memory.
  static const FileStorage* of(const at::Tensor& t) {
    return t.defined() ? static_cast<const FileStorage*>(file_data_of(values_part(t))) : nullptr;
  }

  /// Of a dense tensor it reads only the elements.
  at::Tensor read(const at::Tensor& t) const override {
    if (t.layout() == c10::kStrided && !t.is_nested() && !t.is_quantized()) return elements_of(t);
    return with_storages(t, [](const at::Tensor& part) { return of(part)->read_all(); });
  }

  /// The tensor that the user gets for `t`. It is read once, and shares its storage with the other
  /// views of these bytes.
  at::Tensor keep(const at::Tensor& t) const {
    if (const ProcessLock lock; tensors_.count(&impl_of(t)) > 0) return tensors_.at(&impl_of(t));
    const at::Tensor made =
        with_storages(t, [](const at::Tensor& part) { return of(part)->keep_storage(); });
    const ProcessLock lock;
    return tensors_.emplace(&impl_of(t), made).first->second;
  }

  /// Once it is, the user may have changed the values.
  bool is_kept() const {
    const ProcessLock lock;
    return static_cast<bool>(storage_);
  }

 private:
  /// The same tensor over other storages, which `storage_for` gives for its dense parts.
  template <class StorageFor>
  static at::Tensor with_storages(const at::Tensor& t, StorageFor storage_for) {
    if (t.is_nested()) {
      const Tensors tables = nested_tables(t);
      const auto count = static_cast<int64_t>(t.storage().nbytes() / t.itemsize());
      const at::Tensor buffer = checked_tensor(storage_for(t), t.scalar_type(), row_major({count}));
      return make_nested(buffer, tables[0], tables[1], tables[2]);
    }
    if (t.layout() != c10::kStrided) {
      Tensors parts;
      for (const auto& member : sparse_members(t))
        parts.push_back(of(member.second) ? with_storages(member.second, storage_for)
                                          : member.second);
      return checked_sparse(parts, t.sizes(), t.layout(), t.is_sparse() && t.is_coalesced());
    }
    const View view{t.sizes().vec(), t.strides().vec(), t.storage_offset()};
    if (t.is_quantized())
      return checked_quantized(storage_for(t), t.scalar_type(), view, t.quantizer());
    at::Tensor dense = checked_tensor(storage_for(t), t.scalar_type(), view);
    copy_negative_and_conjugate_bits(t, dense);
    return dense;
  }

  c10::Storage keep_storage() const {
    if (const ProcessLock lock; storage_) return storage_;
    const c10::Storage made = read_all();
    const ProcessLock lock;
    if (!storage_) storage_ = made;
    return storage_;
  }

  c10::Storage read_all() const {
    c10::Storage memory(c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes_.size),
                        c10::GetCPUAllocator(),
                        /*resizable=*/true);
    char* const first = static_cast<char*>(memory.mutable_data());
    prefer_huge_pages(first, bytes_.size);
    copy(0, bytes_.size, first);
    return memory;
  }

  /// Most of the time of a large read goes to page faults, and a huge page takes one for 512.
  static void prefer_huge_pages([[maybe_unused]] char* first, [[maybe_unused]] size_t size) {
#if defined(MADV_HUGEPAGE)
    constexpr size_t kPage = size_t{2} << 20U;
    const size_t skipped = (kPage - reinterpret_cast<uintptr_t>(first) % kPage) % kPage;
    if (size >= skipped + kPage)
      madvise(first + skipped, (size - skipped) / kPage * kPage, MADV_HUGEPAGE);
#endif
  }

  void copy(uint64_t offset, size_t count, char* to) const {
    bytes_.slice(offset, count, "a tensor").copy_to(to);
    if (const uint64_t before = reached_; offset + count > before) {
      reached_ = offset + count;
      file_bytes_reached() += offset + count - before;
    }
    for (size_t i = 0; swapped_width_ > 1 && i + swapped_width_ <= count; i += swapped_width_)
      std::reverse(to + i, to + i + swapped_width_);
  }

  /// The copy has its dimensions in the order that they have in the file.
  at::Tensor elements_of(const at::Tensor& t) const {
    const std::vector<int64_t> dims = dims_by_stride(t);
    View stored{{}, {}, t.storage_offset()};
    for (const int64_t dim : dims) {
      stored.sizes.push_back(t.size(dim));
      stored.strides.push_back(t.stride(dim));
    }
    const at::Tensor bytes = at::empty({static_cast<int64_t>(t.nbytes())}, c10::kByte);
    if (t.numel() > 0) gather(stored, t.itemsize(), static_cast<char*>(bytes.data_ptr()));
    const std::vector<int64_t> dense = row_major(stored.sizes).strides;
    std::vector<int64_t> strides(dims.size());
    for (size_t i = 0; i < dims.size(); ++i) strides[static_cast<size_t>(dims[i])] = dense[i];
    at::Tensor result =
        checked_tensor(bytes.storage(), t.scalar_type(), {t.sizes().vec(), strides});
    copy_negative_and_conjugate_bits(t, result);
    return result;
  }

  /// Copies a view whose largest stride comes first. It reads across gaps where they are small, and
  /// otherwise halves the view. Returns the end of what it wrote.
  char* gather(View view, size_t element_size, char* to) const {
    const auto layout_at = [&](const char* first) {
      return Strided(first, element_size, view.sizes.data(), view.strides.data(), view.sizes.size(),
                     Strided::Order::RowMajor);
    };
    const int64_t count = count_of(view.sizes);
    const size_t wanted = static_cast<size_t>(count) * element_size;
    const size_t first = static_cast<size_t>(view.offset) * element_size;
    size_t span = element_size;
    for (size_t i = 0; i < view.sizes.size(); ++i)
      span += static_cast<size_t>((view.sizes[i] - 1) * view.strides[i]) * element_size;

    const Strided layout = layout_at(nullptr);
    if (layout.has_runs_of(count) || count == 1) {
      copy(first, wanted, to);
      return to + wanted;
    }
    // A call of the system costs about as much as copying a page.
    constexpr int64_t kSmallGap = 4096;
    if (span <= size_t{1} << 20U &&
        (span <= 4 * wanted || layout.dim(layout.rank() - 1).step <= kSmallGap)) {
      std::string window(span, '\0');
      copy(first, span, window.data());
      layout_at(window.data()).copy(0, count, to);
      return to + wanted;
    }
    size_t outer = 0;
    while (view.sizes[outer] == 1) ++outer;
    const int64_t rows = view.sizes[outer];
    view.sizes[outer] = rows / 2;
    to = gather(view, element_size, to);
    view.sizes[outer] = rows - rows / 2;
    view.offset += rows / 2 * view.strides[outer];
    return gather(std::move(view), element_size, to);
  }

  Bytes bytes_;
  size_t swapped_width_;
  mutable std::atomic<uint64_t> reached_{0};
  // These need a ProcessLock.
  mutable c10::Storage storage_;
  mutable std::unordered_map<const c10::TensorImpl*, at::Tensor> tensors_;
};

/// A storage for bytes that stay in their file for now.
inline c10::Storage storage_over(const Bytes& bytes, size_t swapped_width = 1) {
  FileData* data = new FileStorage(bytes, swapped_width);
  return {c10::Storage::use_byte_size_t(), bytes.size,
          c10::DataPtr(nullptr, data, delete_file_data, c10::kCPU)};
}

LOVELY_END_DETAIL
