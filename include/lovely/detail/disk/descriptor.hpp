// Open files that close themselves. Includes no LibTorch header.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Throws std::system_error with the cause in `errno`.
[[noreturn]] inline void throw_errno() {
  throw std::system_error(errno != 0 ? errno : EIO, std::generic_category());
}

class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC)) {
    if (number_ < 0) throw_errno();
  }
  ~Descriptor() { close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }
  struct stat status() const {
    struct stat found {};
    if (fstat(number_, &found) != 0) throw_errno();
    return found;
  }

 private:
  int number_;
};

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

/// Takes over the descriptor that a call has just returned, or throws that call's error.
inline OpenFile stream_for_writing(int descriptor) {
  OpenFile file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"));
  if (file) return file;
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  throw std::system_error(cause, std::generic_category());
}

inline void write_bytes(std::FILE* file, std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size())
    throw_errno();
}

inline void flush_file(std::FILE* file) {
  if (std::fflush(file) != 0) throw_errno();
}

LOVELY_END_DETAIL
