// libzip, reading from Bytes.
#pragma once

#include <zip.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/load/bytes.hpp"

LOVELY_BEGIN_DETAIL

/// One thread uses it at a time, for one member after another.
class ZipReader {
 public:
  explicit ZipReader(Bytes file) : file_(std::move(file)) {
    zip_error_t error{};
    zip_source_t* source = zip_source_function_create(serve, this, &error);
    if (source != nullptr) archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (archive_) return;
    zip_source_free(source);
    fail("it is a zip archive that is cut short or damaged: " + cause);
  }
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  uint64_t member_count() const {
    return static_cast<uint64_t>(zip_get_num_entries(archive_.get(), 0));
  }

  zip_stat_t status_of(uint64_t index) {
    zip_stat_t status;
    if (zip_stat_index(archive_.get(), index, 0, &status) != 0) fail(zip_strerror(archive_.get()));
    return status;
  }

  void open(uint64_t index) {
    member_.reset();
    member_.reset(zip_fopen_index(archive_.get(), index, 0));
    if (!member_) fail("its data is damaged: " + std::string(zip_strerror(archive_.get())));
  }

  /// The next bytes of the open member.
  void read(char* to, size_t count) {
    if (zip_fread(member_.get(), to, count) != static_cast<int64_t>(count))
      fail("its data is damaged: " + std::string(zip_file_strerror(member_.get())));
  }

  /// Gives the next `count` bytes to `use`, in pieces that stay in the cache.
  template <class Use>
  void read_in_pieces(uint64_t count, Use use) {
    std::string piece(std::min<uint64_t>(count, 1U << 18U), '\0');
    for (uint64_t left = count; left > 0; left -= piece.size()) {
      piece.resize(std::min<uint64_t>(left, piece.size()));
      read(piece.data(), piece.size());
      use(piece);
    }
  }

  /// After the last byte of a member. libzip looks at the checksum when it is asked for one more.
  bool matches_checksum() {
    char beyond = 0;
    const bool matches = zip_fread(member_.get(), &beyond, 1) == 0;
    if (failure_) std::rethrow_exception(failure_);
    return matches;
  }

  /// Where a member that is stored and not empty begins. libzip has no call for that, but it asks
  /// for the first byte there.
  uint64_t place_of(uint64_t index) {
    char first = 0;
    open(index);
    read(&first, 1);
    return last_read_;
  }

 private:
  struct Close {
    void operator()(zip_t* archive) const { zip_discard(archive); }
    void operator()(zip_file_t* member) const { zip_fclose(member); }
  };

  [[noreturn]] void fail(const std::string& cause) const {
    if (failure_) std::rethrow_exception(failure_);
    refuse(cause);
  }

  /// An exception must not pass through libzip's C, so it waits in `failure_`.
  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& reader = *static_cast<ZipReader*>(self);
    try {
      return reader.answer(command, data, size);
    } catch (...) {
      reader.failure_ = std::current_exception();
      reader.error_.zip_err = ZIP_ER_READ;
      return -1;
    }
  }

  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t size) {
    switch (command) {
      case ZIP_SOURCE_READ:
        size = std::min(size, file_.size - position_);
        last_read_ = std::exchange(position_, position_ + size);
        file_.slice(last_read_, size, "a member").copy_to(static_cast<char*>(data));
        return static_cast<zip_int64_t>(size);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t place =
            zip_source_seek_compute_offset(position_, file_.size, data, size, &error_);
        if (place >= 0) position_ = static_cast<uint64_t>(place);
        return place < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = file_.size;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, size);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default:
        return 0;
    }
  }

  Bytes file_;
  uint64_t position_ = 0;
  uint64_t last_read_ = 0;
  zip_error_t error_{};
  std::exception_ptr failure_ = nullptr;
  std::unique_ptr<zip_t, Close> archive_;
  std::unique_ptr<zip_file_t, Close> member_;
};

LOVELY_END_DETAIL
