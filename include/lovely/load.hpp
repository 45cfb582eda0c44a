// Opens tensor files as Python saved them. It needs libzip and nlohmann/json: link lovely::load.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <map>
#include <ostream>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/detail/walk/walk.hpp"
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

/// Opens a file of safetensors, `torch.save`, TorchScript, `torch::save` or NumPy, by its content;
/// or a sharded model, by its index or its folder.
///
///     const auto file = lovely::load("model.safetensors");
///     std::cout << lovely::table(file) << lovely::compare(model, file.under("transformer."));
///
/// The data is mapped where it can be, on the CPU, and writing to a tensor never changes the file.
/// Nothing from the file is run. Throws c10::Error with the path and the cause; docs/files.md has
/// the limits.
LOVELY_LOAD_API TensorFile load(const std::filesystem::path& path);

/// Settings of `load_into`.
struct LoadOptions {
  /// Tensors of the module that the file lacks keep their values.
  bool ignore_missing = false;
  /// Tensors of the file that the module lacks are passed over.
  bool ignore_extra = false;
};

namespace detail {
LOVELY_LOAD_API void load_contents(const Contents& contents, const TensorFile& file,
                                   const LoadOptions& options);
}

/// Copies the file's tensors by name into a module, or into the tensors of any nested value. Each
/// keeps its dtype and device, but a meta tensor gets memory on the CPU.
///
///     lovely::load_into(model, lovely::load("checkpoint.pt").under("model"));
///
/// Throws one c10::Error for all that is missing, extra or misshapen, and then has changed nothing.
template <class Module>
void load_into(const Module& module, const TensorFile& file, const LoadOptions& options = {}) {
  detail::load_contents(detail::Walker("load_into").contents_of_argument(module), file, options);
}

/// A line for each tensor, with its shape and dtype; then the metadata and what was skipped. It
/// reads no data: `table(file)` does.
LOVELY_LOAD_API std::string to_string(const TensorFile& file);

/// The same as one strict JSON object, with the keys "tensors", "metadata" and "skipped".
LOVELY_LOAD_API std::string to_json(const TensorFile& file);

/// Writes the text.
LOVELY_LOAD_API std::ostream& operator<<(std::ostream& stream, const TensorFile& file);

}  // namespace lovely

template <>
struct fmt::formatter<lovely::TensorFile> : lovely::detail::FormatsAsString<lovely::TensorFile> {};

#if !defined(LOVELY_LOAD_COMPILED) || defined(LOVELY_LOAD_IMPLEMENTATION)
#include "lovely/detail/load/listing-inl.hpp"
#include "lovely/detail/load/load-inl.hpp"
#include "lovely/detail/load/load_into-inl.hpp"
#endif
