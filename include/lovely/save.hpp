// Writes files that Python opens.
#pragma once

#include <filesystem>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"

namespace lovely {

namespace detail {
LOVELY_API void save_contents(const Contents& contents, const std::filesystem::path& path);
}

/// Writes the tensors, numbers and strings of a module, an optimizer or a nested value as
/// safetensors, under their dotted paths; or one tensor as NumPy's format, if the path ends in
/// ".npy".
///
///     lovely::save(model, "model.safetensors");
///
/// It writes the logical values, from any device and layout, through a few MiB. Throws c10::Error
/// for what it cannot write or look into; any failure leaves an earlier file of that name whole.
template <class T>
void save(const T& value, const std::filesystem::path& path) {
  detail::save_contents(detail::Walker("save", detail::Wants::Values, detail::FileTensors::Unread)
                            .contents_of_argument(value),
                        path);
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/save/save-inl.hpp"
#endif
