// Opens tensor files as Python saved them. It needs libzip and nlohmann/json: link lovely::load.
#pragma once

#include <filesystem>
#include <ostream>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/types/tensor_file.hpp"

namespace lovely {

/// Opens a file of safetensors, `torch.save`, TorchScript, `torch::save` or NumPy, by its content;
/// or a sharded model, by its index or its folder.
///
///     const auto file = lovely::load("model.safetensors");
///     std::cout << lovely::table(file) << lovely::compare(model, file.under("transformer."));
///
/// It reads names and shapes, and each tensor only when that is used. Nothing from the file is run.
/// Throws c10::Error with the path and the cause; docs/files.md has the limits.
[[nodiscard]] LOVELY_LOAD_API TensorFile load(const std::filesystem::path& path);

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
/// It reads a few MiB at a time.
template <class Module>
void load_into(const Module& module, const TensorFile& file, const LoadOptions& options = {}) {
  detail::load_contents(
      detail::Walker("load_into", detail::Wants::Values).contents_of_argument(module), file,
      options);
}

/// A line for each tensor, with its shape and dtype; then the metadata and what was skipped. It
/// reads no data: `table(file)` does.
[[nodiscard]] LOVELY_LOAD_API std::string to_string(const TensorFile& file);

/// The same as one strict JSON object, with the keys "tensors", "metadata" and "skipped".
[[nodiscard]] LOVELY_LOAD_API std::string to_json(const TensorFile& file);

/// Writes the text.
LOVELY_LOAD_API std::ostream& operator<<(std::ostream& stream, const TensorFile& file);

namespace detail {
/// The files that `load` reads for a folder or an index, but for the chunks of a distributed
/// checkpoint. Empty if it cannot tell, and `load` then says why.
LOVELY_LOAD_API std::vector<std::filesystem::path> files_read_for(
    const std::filesystem::path& path);
}  // namespace detail

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::TensorFile)

#if defined(__cpp_lib_format_ranges)
// It is a range too, which would make the choice of its formatter ambiguous.
template <>
inline constexpr std::range_format std::format_kind<lovely::TensorFile> =
    std::range_format::disabled;
#endif

#if !defined(LOVELY_LOAD_COMPILED) || defined(LOVELY_LOAD_IMPLEMENTATION)
#include "lovely/detail/load/listing-inl.hpp"
#include "lovely/detail/load/load-inl.hpp"
#include "lovely/detail/load/load_into-inl.hpp"
#endif
