// A file that only grows, by whole records.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// It has no buffer, so a killed run loses nothing that was appended, and a forked child writes
/// nothing twice. Threads need no lock, since each append is one write to the end.
class LogFile {
 public:
  /// Makes the folders too. Check `error` afterwards.
  explicit LogFile(std::filesystem::path path) : path_(std::move(path)) {
    if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path(), error_);
    if (error_) return;
    descriptor_ = open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) error_ = {errno, std::generic_category()};
  }
  ~LogFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// Why it could not be opened.
  std::error_code error() const { return error_; }

  bool ends_inside_a_line() const {
    char last = '\n';
    return size() > 0 && pread(descriptor_, &last, 1, size() - 1) == 1 && last != '\n';
  }

  /// After a failure it takes back the part that was written, so that later records can be read.
  std::error_code append(std::string_view records) const {
    if (error_) return error_;
    for (size_t done = 0; done < records.size();) {
      const ssize_t written = write(descriptor_, records.data() + done, records.size() - done);
      if (written > 0) {
        done += static_cast<size_t>(written);
      } else if (written == 0 || errno != EINTR) {
        const std::error_code cause(written == 0 ? EIO : errno, std::generic_category());
        [[maybe_unused]] const bool is_whole =
            done == 0 || ftruncate(descriptor_, size() - static_cast<off_t>(done)) == 0;
        return cause;
      }
    }
    return {};
  }

 private:
  off_t size() const {
    struct stat status {};
    return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
  }

  std::filesystem::path path_;
  int descriptor_ = -1;
  std::error_code error_;
};

LOVELY_END_DETAIL
