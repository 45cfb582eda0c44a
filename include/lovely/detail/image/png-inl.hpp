// The definitions of what lovely/png.hpp declares. They stay out of the compile-once library, so
// that it needs no libpng.
#pragma once

#include <png.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include "lovely/detail/config.hpp"
#include "lovely/detail/disk/replace_file.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/png.hpp"
#include "lovely/types/image.hpp"

LOVELY_BEGIN_DETAIL

inline void write_png(const at::Tensor& pixels, std::FILE* file) {
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.height = static_cast<png_uint_32>(pixels.size(0));
  header.width = static_cast<png_uint_32>(pixels.size(1));
  header.format = pixels.size(2) == 4 ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  errno = 0;
  if (png_image_write_to_stdio(&header, file, 0, pixels.data_ptr(), 0, nullptr) != 0) return;
  if (errno != 0) throw_errno();
  throw std::runtime_error(header.message);
}

LOVELY_END_DETAIL

namespace lovely {

inline void save_png(const Image& image, const std::filesystem::path& path) {
  const at::Tensor pixels = image.pixels();
  try {
    detail::replace_file(path, [&](std::FILE* file) { detail::write_png(pixels, file); });
  } catch (const std::runtime_error& error) {
    LOVELY_ENSURE(false, "lovely::save_png: could not write ", detail::quoted_path(path), ": ",
                  detail::printable(error.what(), false));
  }
}

}  // namespace lovely
