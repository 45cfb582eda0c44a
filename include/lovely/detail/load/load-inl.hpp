// The definitions of `load`.
#pragma once

#include <string>

#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/load/formats.hpp"
#include "lovely/detail/load/shards.hpp"
#include "lovely/load.hpp"

namespace lovely {

LOVELY_LOAD_API TensorFile load(const std::filesystem::path& path) {
  std::filesystem::path file = path;
  try {
    return detail::unobserved([&] {
      std::error_code unknown;
      if (std::filesystem::is_directory(path, unknown)) file = detail::weights_in(path);
      const detail::MappedFile mapped(file);
      const detail::Bytes& bytes = mapped.bytes();
      return detail::is_json(bytes) ? detail::read_index(bytes, file.parent_path())
                                    : detail::read_tensor_file(bytes);
    });
  } catch (const c10::Error& error) {
    TORCH_CHECK(false, "lovely::load: cannot read ", file,
                ": it is damaged: ", detail::printable(detail::cause_of(error), false));
  } catch (const std::exception& error) {
    TORCH_CHECK(false, "lovely::load: cannot read ", file, ": ", error.what());
  }
}

}  // namespace lovely
