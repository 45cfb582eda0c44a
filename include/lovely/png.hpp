// Saves an image. The only header that needs libpng: link PNG::PNG, or -lpng.
#pragma once

#include <filesystem>

#include "lovely/image.hpp"

namespace lovely {

/// Writes the image's pixels at full size.
///
///     lovely::save_png(lovely::chans(activations[0]), "activations.png");
///
/// A failure throws c10::Error with the path and the cause. It leaves no partial file, and an
/// earlier file of that name as it was.
inline void save_png(const Image& image, const std::filesystem::path& path);

}  // namespace lovely

#include "lovely/detail/image/png-inl.hpp"
