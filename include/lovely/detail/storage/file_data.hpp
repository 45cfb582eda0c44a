// Note [Tensors that are still in a file]
// `table`, `compare` and `save` work on files larger than memory. So a TensorFile gives them
// tensors with their shapes and strides, but with storages whose pointer is null and whose context
// is a FileData. Views of them are free, and a Source reads each chunk when it needs it. No
// operator may compute with such a tensor, and none is ever handed to the user.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

namespace lovely::detail {

/// The bytes of one storage, which are still in their file.
class FileData {
 public:
  virtual ~FileData() = default;

  /// A copy in memory of a tensor whose values are here. Throws if they are damaged, or if the file
  /// has changed.
  virtual at::Tensor read(const at::Tensor& t) const = 0;
};

/// How far all such storages have been read, in sum. A progress bar shows it.
LOVELY_SHARED std::atomic<uint64_t>& file_bytes_reached() {
  static std::atomic<uint64_t> bytes{0};
  return bytes;
}

/// The deleter of such a storage, which is also how it is recognised.
LOVELY_SHARED void delete_file_data(void* data) { delete static_cast<FileData*>(data); }

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// Null unless the storage of `t` is still in a file.
inline const FileData* file_data_of(const at::Tensor& t) {
  const c10::StorageImpl* storage = storage_of(t);
  return storage == nullptr ? nullptr
                            : storage->data_ptr().cast_context<FileData>(delete_file_data);
}

/// `t` itself, unless it has to be read. `values` is the part of it that has its values.
inline at::Tensor in_memory(const at::Tensor& t, const at::Tensor& values) {
  const FileData* data = file_data_of(values);
  return data != nullptr ? data->read(t) : t;
}

inline at::Tensor in_memory(const at::Tensor& t) { return in_memory(t, t); }

/// How much of a dense tensor is read at a time.
inline constexpr int64_t kFileChunkBytes = int64_t{8} << 20;

/// In elements. Each chunk of a transposed tensor lies all over its file, so those are fewer.
inline int64_t file_chunk_of(const at::Tensor& t) {
  const at::Tensor squeezed = t.squeeze();
  const bool is_in_order = std::is_sorted(squeezed.strides().rbegin(), squeezed.strides().rend());
  return kFileChunkBytes * (is_in_order ? 1 : 8) / t.element_size();
}

LOVELY_END_DETAIL
