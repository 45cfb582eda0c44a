// The definitions of `load`.
#pragma once

#include <string>

#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/load/formats.hpp"
#include "lovely/detail/load/model_folder.hpp"
#include "lovely/detail/load/tensor_file-inl.hpp"
#include "lovely/load.hpp"

namespace lovely {

LOVELY_LOAD_API TensorFile load(const std::filesystem::path& path) {
  std::filesystem::path file = path;
  try {
    return detail::unobserved([&] {
      std::error_code unknown;
      if (std::filesystem::is_directory(path, unknown)) file = detail::weights_in(path);
      const detail::Bytes bytes = detail::open_bytes(file);
      TensorFile opened = detail::is_json(bytes) ? detail::read_index(bytes, file.parent_path())
                                                 : detail::read_tensor_file(bytes);
      detail::FileAccess::set_path(opened, detail::quoted_path(file));
      return opened;
    });
  } catch (const std::exception& error) {
    LOVELY_ENSURE(false, "lovely::load: cannot read ", detail::quoted_path(file), ": ",
                  detail::reading_failure(error));
  }
}

}  // namespace lovely
