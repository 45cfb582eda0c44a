// Writes a file so that a failure leaves the old one whole. Includes no LibTorch header.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iostream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/disk/descriptor.hpp"

LOVELY_BEGIN_DETAIL

/// A new file that takes the place of `target` once it is whole. Where the file system allows, it
/// has no name until then, so that a program that is killed leaves nothing behind.
class Draft {
 public:
  explicit Draft(std::filesystem::path target) : target_(std::move(target)) {
    struct stat old {};
    const bool replaces = stat(target_.c_str(), &old) == 0;
    // Renaming asks only for the folder's permission.
    if (replaces && access(target_.c_str(), W_OK) != 0) throw_errno();
    const mode_t mode = replaces ? 0600 : 0666;
    int descriptor = -1;
#if defined(O_TMPFILE)
    if (access("/proc/self/fd", X_OK) == 0)
      descriptor = open(name_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
#endif
    has_name_ = descriptor < 0;
    if (has_name_) descriptor = open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    file_ = stream_for_writing(descriptor);
    if (replaces) old_ = old;
  }
  ~Draft() {
    if (has_name_) unlink(name_.c_str());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  std::FILE* file() const { return file_.get(); }

  void publish() {
    const int descriptor = fileno(file());
    flush_file(file());
    if (fsync(descriptor) != 0) throw_errno();
    const std::string unnamed = "/proc/self/fd/" + std::to_string(descriptor);
    if (!has_name_ &&
        linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) != 0)
      throw_errno();
    has_name_ = true;
    if (old_) take_permissions(descriptor, *old_);
    std::filesystem::rename(name_, target_);
    has_name_ = false;
  }

 private:
  /// The address tells the counters of two shared libraries apart.
  static std::string hidden_name() {
    static std::atomic<unsigned> serial{0};
    return ".lovely-" + std::to_string(getpid()) + '-' +
           std::to_string(reinterpret_cast<uintptr_t>(&serial)) + '-' + std::to_string(serial++);
  }

  /// Only root can keep the owner, and only a member the group. Another group gets no more than
  /// everyone had, and nobody gets setuid or setgid.
  static void take_permissions(int descriptor, const struct stat& old) {
    const bool has_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
    const unsigned allowed = has_group ? 0777U : 0707U | (old.st_mode & 07U) << 3U;
    fchmod(descriptor, static_cast<mode_t>(old.st_mode & allowed));
  }

  std::filesystem::path target_;
  std::filesystem::path name_ = std::filesystem::absolute(target_).parent_path() / hidden_name();
  bool has_name_ = false;
  std::optional<struct stat> old_;
  OpenFile file_;
};

/// Null unless the path stands for an open descriptor, as the one behind /dev/stdout does. That may
/// lead to a regular file, which the shell has opened and others still write to.
inline OpenFile stream_behind(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code unknown;
  const fs::path folder = fs::canonical(fs::absolute(path).parent_path(), unknown);
  const bool is_own = !unknown && folder == fs::canonical("/dev/fd", unknown);
  if ((!is_own && (folder.string().rfind("/proc/", 0) != 0 || folder.filename() != "fd")) ||
      !fs::exists(path, unknown))
    return nullptr;
  // What the program has printed so far comes first.
  std::cout.flush();
  std::fflush(stdout);
  return stream_for_writing(is_own ? fcntl(std::stoi(path.filename()), F_DUPFD_CLOEXEC, 0)
                                   : open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
}

/// Has `write` fill a draft, which then takes the file's place. A stream, a pipe or a device is
/// written to, and a link is followed. Throws std::system_error, or what `write` throws.
inline void replace_file(const std::filesystem::path& path,
                         const std::function<void(std::FILE*)>& write) {
  namespace fs = std::filesystem;
  if (path.empty()) throw std::system_error(ENOENT, std::generic_category());
  std::error_code unknown;
  fs::path target = path;
  OpenFile stream = stream_behind(target);
  for (int links = 0; !stream && fs::is_symlink(target, unknown); ++links) {
    if (links == 40) throw std::system_error(ELOOP, std::generic_category());
    target = target.parent_path() / fs::read_symlink(target);
    stream = stream_behind(target);
  }
  if (!stream && fs::exists(target, unknown) && !fs::is_regular_file(target, unknown))
    stream = stream_for_writing(open(target.c_str(), O_WRONLY | O_CLOEXEC));
  if (stream) {
    write(stream.get());
    return flush_file(stream.get());
  }
  Draft draft(target);
  write(draft.file());
  draft.publish();
}

LOVELY_END_DETAIL
