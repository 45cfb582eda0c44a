// What lovely's own features may do with a TensorFile, whose header they need not include.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

namespace lovely::detail {

struct FileAccess {
  /// Calls visit(name, tensor) for each. See Note [Tensors that are still in a file].
  template <class File, class Visit>
  static void for_each_without_reading(const File& file, Visit visit) {
    for (size_t i = 0; i < file.size(); ++i)
      visit(file.entries_[i]->item.first, file.without_reading(i));
  }

  /// The name must be that of a tensor.
  template <class File>
  static auto without_reading(const File& file, const std::string& name) {
    return file.without_reading(file.places_.at(name));
  }

  template <class File>
  static void set_path(File& file, const std::string& quoted_path) {
    file.path_ = quoted_path;
  }
};

}  // namespace lovely::detail
