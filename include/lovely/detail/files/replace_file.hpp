// Writes a file so that a failure leaves the old one whole. Includes no LibTorch header.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Throws std::system_error with the cause in `errno`.
[[noreturn]] inline void throw_errno() {
  throw std::system_error(errno != 0 ? errno : EIO, std::generic_category());
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

inline OpenFile open_file(const std::filesystem::path& path, const char* mode) {
  OpenFile file(std::fopen(path.c_str(), mode));
  if (!file) throw_errno();
  return file;
}

inline void write_bytes(std::FILE* file, std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size())
    throw_errno();
}

/// Has `write` fill a draft beside the file, which then takes its place. A pipe or a device is
/// written to, and a link is followed. Throws std::system_error, or what `write` throws.
inline void replace_file(const std::filesystem::path& path,
                         const std::function<void(std::FILE*)>& write) {
  namespace fs = std::filesystem;
  static std::atomic<unsigned> serial{0};
  std::error_code ignored;
  const bool exists = fs::exists(path, ignored);
  if (exists && !fs::is_regular_file(path, ignored)) {
    const OpenFile file = open_file(path, "wb");
    write(file.get());
    if (std::fflush(file.get()) != 0) throw_errno();
    return;
  }
  // Renaming asks only for the folder's permission, and would replace a link itself.
  if (exists && access(path.c_str(), W_OK) != 0) throw_errno();
  fs::path target = path;
  for (int links = 0; links < 40 && fs::is_symlink(target, ignored); ++links)
    target = target.parent_path() / fs::read_symlink(target);
  // The address tells the counters of two shared libraries apart.
  const fs::path draft =
      target.parent_path() /
      (".lovely-" + std::to_string(getpid()) + '-' +
       std::to_string(reinterpret_cast<uintptr_t>(&serial)) + '-' + std::to_string(serial++));
  try {
    const OpenFile file = open_file(draft, "wb");
    if (exists) fs::permissions(draft, fs::status(target).permissions(), ignored);
    write(file.get());
    if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) throw_errno();
    fs::rename(draft, target);
  } catch (...) {
    fs::remove(draft, ignored);
    throw;
  }
}

LOVELY_END_DETAIL
