// The definitions of what lovely/png.hpp declares. They stay out of the compile-once library, so
// that it needs no libpng.
#pragma once

#include <png.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>

#include "lovely/detail/config.hpp"
#include "lovely/png.hpp"
#include "lovely/types/image.hpp"

LOVELY_BEGIN_DETAIL

/// Returns the cause of a failure, or "".
inline std::string write_png(const at::Tensor& pixels, const std::filesystem::path& path) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return std::generic_category().message(errno);
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.height = static_cast<png_uint_32>(pixels.size(0));
  header.width = static_cast<png_uint_32>(pixels.size(1));
  header.format = pixels.size(2) == 4 ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  errno = 0;
  const bool written =
      png_image_write_to_stdio(&header, file, 0, pixels.data_ptr(), 0, nullptr) != 0;
  if (std::fclose(file) == 0 && written) return "";
  return errno != 0 ? std::generic_category().message(errno) : header.message;
}

LOVELY_END_DETAIL

namespace lovely {

inline void save_png(const Image& image, const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  static std::atomic<unsigned> serial{0};
  std::error_code error;
  // A pipe or a device is written to, not replaced; a link to a file is followed.
  const bool exists = fs::exists(path, error);
  const bool in_place = exists && !fs::is_regular_file(path, error);
  const fs::path target = exists && !in_place ? fs::canonical(path, error) : path;
  const fs::path draft = in_place ? path
                                  : target.parent_path() / (".lovely-" + std::to_string(getpid()) +
                                                            '-' + std::to_string(serial++));
  std::string cause = detail::write_png(image.pixels(), draft);
  if (!in_place) {
    if (exists) fs::permissions(draft, fs::status(target, error).permissions(), error);
    if (cause.empty()) fs::rename(draft, target, error);
    if (cause.empty() && error) cause = error.message();
    fs::remove(draft, error);
  }
  TORCH_CHECK(cause.empty(), "lovely::save_png: could not write ", path, ": ", cause);
}

}  // namespace lovely
