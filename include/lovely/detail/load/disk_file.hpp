// Note [Files that change]
// Data is read long after `load`, and never mapped, since a mapping shows what others write and
// raises SIGBUS when they cut the file. The descriptor stays open, so a file that is deleted or
// replaced still gives its old bytes. A write in place moves the file's times before it changes a
// byte, so a look at those after each read tells whether the bytes were the old ones.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <memory>
#include <optional>
#include <thread>
#include <tuple>

#include "lovely/detail/config.hpp"
#include "lovely/detail/disk/descriptor.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"

LOVELY_BEGIN_DETAIL

/// Returns false if the file ends first.
inline bool read_at(int descriptor, uint64_t offset, char* to, size_t count) {
  constexpr size_t kMostAtOnce = size_t{1} << 30U;
  for (size_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor, to + done, std::min(count - done, kMostAtOnce),
                              static_cast<off_t>(offset + done));
    if (got == 0) return false;
    if (got < 0 && errno != EINTR) throw_errno();
    done += static_cast<size_t>(std::max<ssize_t>(got, 0));
  }
  return true;
}

class DiskFile final : public Input {
 public:
  explicit DiskFile(const std::filesystem::path& path)
      : descriptor_(std::in_place, path, kFlags),
        path_(std::filesystem::absolute(path)),
        opened_(descriptor_->status()) {
    if (!S_ISREG(opened_.st_mode)) refuse("it is not a regular file");
    if (size() == 0) refuse("it is empty");
    settle_other_mappings();
    wait_for_the_next_tick();
    // A program may hold thousands of files, and still needs descriptors of its own.
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
        static_cast<rlim_t>(descriptor_->number()) >= limit.rlim_cur / 2)
      descriptor_.reset();
  }

  uint64_t size() const { return static_cast<uint64_t>(opened_.st_size); }

  void read(uint64_t offset, char* to, size_t count) const override {
    std::optional<Descriptor> reopened;
    if (!descriptor_ && !is_at_its_path()) refuse(kChanged);
    const Descriptor& file = descriptor_ ? *descriptor_ : reopened.emplace(path_, kFlags);
    // One core copies from the system's cache no faster than it reduces the values.
    constexpr size_t kPiece = size_t{1} << 19U;
    const auto read_piece = [&](size_t piece) {
      const size_t start = piece * kPiece;
      if (!read_at(file.number(), offset + start, to + start, std::min(kPiece, count - start)))
        refuse(kChanged);
    };
    count > kPiece ? run_on_torch_threads((count - 1) / kPiece + 1, read_piece) : read_piece(0);
    if (has_changed(file.status())) refuse(kChanged);
  }

 private:
  using Time = std::chrono::nanoseconds;

  static constexpr int kFlags = O_RDONLY | O_NONBLOCK;
  static constexpr const char* kChanged = "the file has changed since it was opened";

  static Time time_of(timespec time) {
    return std::chrono::seconds(time.tv_sec) + Time(time.tv_nsec);
  }
#if defined(__APPLE__)
  static Time written(const struct stat& status) { return time_of(status.st_mtimespec); }
  static Time touched(const struct stat& status) { return time_of(status.st_ctimespec); }
#else
  static Time written(const struct stat& status) { return time_of(status.st_mtim); }
  static Time touched(const struct stat& status) { return time_of(status.st_ctim); }
#endif

  /// A write through another program's mapping moves the times only if its page was clean. So if
  /// anyone has the file open for writing, which a refused lease tells, its pages are cleaned
  /// first.
  void settle_other_mappings() const {
#if defined(F_SETLEASE)
    const int number = descriptor_->number();
    // A writer that comes during the lease raises a signal, and this one is ignored by default.
    if (fcntl(number, F_SETSIG, SIGURG) != 0) return;
    if (fcntl(number, F_SETLEASE, F_RDLCK) == 0) {
      fcntl(number, F_SETLEASE, F_UNLCK);
    } else if (errno == EAGAIN) {
      fdatasync(number);
    }
#endif
  }

  /// The clock of a file system moves in ticks, so a second write within the tick of the first
  /// would leave the same time. Only a file that has just been written has to wait.
  void wait_for_the_next_tick() const {
    using std::chrono::milliseconds;
    const bool counts_seconds = touched(opened_) % std::chrono::seconds(1) == Time(0);
    const Time tick = milliseconds(counts_seconds ? 2000 : 12);
    const Time age = std::chrono::system_clock::now().time_since_epoch() - touched(opened_);
    if (-tick < age && age < tick) std::this_thread::sleep_for(tick - std::max(age, Time(0)));
  }

  bool is_the_same_file(const struct stat& status) const {
    return status.st_dev == opened_.st_dev && status.st_ino == opened_.st_ino;
  }
  bool is_at_its_path() const {
    struct stat status {};
    return stat(path_.c_str(), &status) == 0 && is_the_same_file(status);
  }

  /// A program can put the time of writing back, as `cp -p` does, but not that of touching. That
  /// one also moves when the file is only renamed, linked, deleted or given away.
  bool has_changed(const struct stat& now) const {
    if (!is_the_same_file(now) || now.st_size != opened_.st_size ||
        written(now) != written(opened_))
      return true;
    const auto facts = [](const struct stat& status) {
      return std::tie(status.st_nlink, status.st_mode, status.st_uid, status.st_gid);
    };
    return touched(now) != touched(opened_) && facts(now) == facts(opened_) && is_at_its_path();
  }

  /// Empty if the file is opened again for each read.
  std::optional<Descriptor> descriptor_;
  std::filesystem::path path_;
  struct stat opened_;
};

inline Bytes open_bytes(const std::filesystem::path& path) {
  const auto file = std::make_shared<DiskFile>(path);
  return {file, 0, file->size()};
}

LOVELY_END_DETAIL
