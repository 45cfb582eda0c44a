// What `load` returns.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/types/skipped.hpp"

namespace lovely {

/// The tensors of a file by their dotted paths, in the order in which they were saved. A file that
/// is one bare tensor has it under "". They share the file's pages, and stay valid after this is
/// gone.
class TensorFile {
 public:
  using key_type = std::string;
  using mapped_type = at::Tensor;
  using value_type = std::pair<std::string, at::Tensor>;
  using const_iterator = std::vector<value_type>::const_iterator;

  /// Iterates over pairs of a name and a tensor.
  [[nodiscard]] const_iterator begin() const { return entries_.begin(); }
  [[nodiscard]] const_iterator end() const { return entries_.end(); }
  /// The number of tensors.
  [[nodiscard]] size_t size() const { return entries_.size(); }
  /// Whether a tensor has this name.
  [[nodiscard]] bool contains(const std::string& name) const { return places_.count(name) > 0; }

  /// Throws c10::Error if no tensor has this name.
  LOVELY_LOAD_API at::Tensor at(const std::string& name) const;

  /// All that lies under a path, named from there on. "model" and "model." are the same. Throws
  /// c10::Error if nothing does.
  LOVELY_LOAD_API TensorFile under(const std::string& prefix) const;

  /// Adds a tensor at the end, whatever the position; this and `clear` serve cast_to_device. Throws
  /// c10::Error if the name is taken.
  LOVELY_LOAD_API void insert(const_iterator position, value_type entry);
  /// Removes the tensors, and nothing else.
  LOVELY_LOAD_API void clear();

  /// The plain leaves by their paths: None, bools, integers, floats, complex numbers and strings.
  std::map<std::string, c10::IValue> metadata;
  /// What else the file holds.
  std::vector<Skipped> skipped;

 private:
  std::vector<value_type> entries_;
  std::unordered_map<std::string, size_t> places_;
};

}  // namespace lovely

#if !defined(LOVELY_LOAD_COMPILED) || defined(LOVELY_LOAD_IMPLEMENTATION)
#include "lovely/detail/load/tensor_file-inl.hpp"
#endif
