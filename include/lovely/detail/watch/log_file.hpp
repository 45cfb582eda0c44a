// A file that only grows, by whole records.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// While alive, a write of this thread to a pipe without a reader fails, and does not end the
/// program.
class NoPipeSignal {
 public:
  explicit NoPipeSignal(bool is_needed) : is_needed_(is_needed) {
    if (!is_needed_) return;
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  ~NoPipeSignal() {
    if (!is_needed_) return;
    sigset_t pending;
    int taken = 0;
    if (sigismember(&before_, SIGPIPE) == 0 && sigpending(&pending) == 0 &&
        sigismember(&pending, SIGPIPE) == 1)
      sigwait(&pipe_, &taken);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }
  NoPipeSignal(const NoPipeSignal&) = delete;
  NoPipeSignal& operator=(const NoPipeSignal&) = delete;

 private:
  bool is_needed_;
  sigset_t pipe_{};
  sigset_t before_{};
};

/// It has no buffer, so a killed run loses nothing that was appended, and a forked child writes
/// nothing twice. Threads need no lock, since each append is one write to the end.
class LogFile {
 public:
  /// Makes the folders too. Check `error` afterwards.
  explicit LogFile(std::filesystem::path path) : path_(std::move(path)) {
    if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path(), error_);
    if (error_) return;
    // With a pipe open for reading too, its writer would never learn that the real reader has gone.
    descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) error_ = {errno, std::generic_category()};
    is_pipe_ = !error_ && lseek(descriptor_, 0, SEEK_CUR) < 0;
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
    return size() > 0 && std::ifstream(path_).seekg(-1, std::ios::end).get(last) && last != '\n';
  }

  /// After a failure it takes back the part that was written, so that later records can be read.
  std::error_code append(std::string_view records) const {
    if (error_) return error_;
    const NoPipeSignal no_signal(is_pipe_);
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
  bool is_pipe_ = false;
};

LOVELY_END_DETAIL
