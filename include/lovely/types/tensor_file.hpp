// What `load` returns.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/file_access.hpp"
#include "lovely/types/skipped.hpp"

namespace lovely {

/// The tensors of a file by their dotted paths, in the order in which they were saved. A file that
/// is one bare tensor has it under "".
///
/// A tensor is read when it is first handed out, by `at` or by iterating, and this then keeps it.
/// It owns its bytes, and stays valid whatever happens to the file or to this. Reading throws
/// c10::Error if the data is damaged, or if the file has been overwritten since `load`. The const
/// functions are safe on any thread.
class TensorFile {
 public:
  using key_type = std::string;
  using mapped_type = at::Tensor;
  using value_type = std::pair<std::string, at::Tensor>;

  /// Reads a tensor when it is dereferenced.
  class const_iterator {  // NOLINT(readability-identifier-naming): the standard's name.
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = TensorFile::value_type;
    using difference_type = std::ptrdiff_t;
    using pointer = const value_type*;
    using reference = const value_type&;

    const_iterator() = default;
    const_iterator(const TensorFile* file, size_t index) : file_(file), index_(index) {}

    reference operator*() const { return file_->item_at(index_); }
    pointer operator->() const { return &**this; }
    const_iterator& operator++() { return *this = {file_, index_ + 1}; }
    const_iterator operator++(int) { return std::exchange(*this, {file_, index_ + 1}); }
    bool operator==(const const_iterator& other) const { return index_ == other.index_; }
    bool operator!=(const const_iterator& other) const { return index_ != other.index_; }

   private:
    const TensorFile* file_ = nullptr;
    size_t index_ = 0;
  };

  /// Iterates over pairs of a name and a tensor.
  [[nodiscard]] const_iterator begin() const { return {this, 0}; }
  [[nodiscard]] const_iterator end() const { return {this, size()}; }
  /// The number of tensors.
  [[nodiscard]] size_t size() const { return entries_.size(); }
  /// Whether a tensor has this name.
  [[nodiscard]] bool contains(const std::string& name) const { return places_.count(name) > 0; }
  /// The names of the tensors, in order. It reads no data.
  [[nodiscard]] LOVELY_LOAD_API std::vector<std::string> names() const;

  /// Throws c10::Error if no tensor has this name.
  LOVELY_LOAD_API at::Tensor at(const std::string& name) const;

  /// A copy that this does not keep, to go through a file that is larger than memory.
  ///
  ///     for (const std::string& name : file.names()) use(file.read(name));
  ///
  /// Throws c10::Error if no tensor has this name.
  [[nodiscard]] LOVELY_LOAD_API at::Tensor read(const std::string& name) const;

  /// All that lies under a path, named from there on. "model" and "model." are the same. It reads
  /// no data. Throws c10::Error if nothing does.
  [[nodiscard]] LOVELY_LOAD_API TensorFile under(const std::string& prefix) const;

  /// Adds a tensor at the end, whatever the position; this and `clear` serve cast_to_device. Throws
  /// c10::Error if the name is taken.
  LOVELY_LOAD_API void insert(const_iterator position, value_type item);
  /// Removes the tensors, and nothing else.
  LOVELY_LOAD_API void clear();

  /// The plain leaves by their paths: None, bools, integers, floats, complex numbers and strings.
  std::map<std::string, c10::IValue> metadata;
  /// What else the file holds.
  std::vector<Skipped> skipped;

 private:
  friend detail::FileAccess;

  struct Entry {
    /// See Note [Tensors that are still in a file]. One that was inserted is in memory.
    at::Tensor stored;
    /// Its tensor is undefined until it is handed out, which is done under a ProcessLock.
    value_type item;
  };

  LOVELY_LOAD_API const value_type& item_at(size_t index) const;
  LOVELY_LOAD_API size_t index_of(const char* function, const std::string& name) const;
  LOVELY_LOAD_API at::Tensor without_reading(size_t index) const;

  /// Quoted, for messages.
  std::string path_;
  std::vector<std::shared_ptr<Entry>> entries_;
  std::map<std::string, size_t> places_;
};

}  // namespace lovely

#if !defined(LOVELY_LOAD_COMPILED) || defined(LOVELY_LOAD_IMPLEMENTATION)
#include "lovely/detail/load/tensor_file-inl.hpp"
#endif
