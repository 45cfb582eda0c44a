// The definitions of `load`.
#pragma once

#include <string>
#include <vector>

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
      // By itself, a shard of a distributed checkpoint is a row of chunks without names.
      if (file.extension() == ".distcp")
        detail::refuse("it is one shard of a distributed checkpoint; name its folder");
      TensorFile opened = detail::read_any_file(detail::open_bytes(file), file.parent_path());
      detail::FileAccess::set_path(opened, detail::quoted_path(file));
      return opened;
    });
  } catch (const std::exception& error) {
    LOVELY_ENSURE(false, "lovely::load: cannot read ", detail::quoted_path(file), ": ",
                  detail::reading_failure(error));
  }
}

LOVELY_LOAD_API std::vector<std::filesystem::path> detail::files_read_for(
    const std::filesystem::path& path) {
  try {
    std::vector files{std::filesystem::is_directory(path) ? weights_in(path) : path};
    if (const Bytes first = open_bytes(files[0]); is_json(first)) {
      for (const auto& shard : shards_of_index(first))
        files.push_back(files[0].parent_path() / shard.first);
    }
    return files;
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace lovely
