// The members of a zip archive, through libzip.
#pragma once

#include <zip.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/limits.hpp"

LOVELY_BEGIN_DETAIL

class Zip {
 public:
  struct Member {
    std::string name;
    uint64_t index;
    uint64_t size;
    bool is_stored;
  };

  explicit Zip(Bytes file) : file_(std::move(file)) {
    zip_error_t error{};
    zip_source_t* source = zip_source_buffer_create(file_.data, file_.size, 0, &error);
    if (source != nullptr) archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (!archive_) {
      zip_source_free(source);
      refuse("it is a zip archive that is cut short or damaged: " + cause);
    }
    refuse_several_archives();
    list_members();
  }

  const std::vector<Member>& members() const { return members_; }
  /// The size of the file, and of all that it inflates to.
  uint64_t total_size() const { return file_.size + inflated_; }

  /// A copy, whose checksum is verified.
  Bytes read(const Member& member) const {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(
        zip_fopen_index(archive_.get(), member.index, 0), zip_fclose);
    if (!stream)
      refuse(quoted_text(member.name) + " cannot be opened: " + zip_strerror(archive_.get()));
    Bytes bytes = allocate_bytes(member.size);
    // The checksum is verified at the end, which asking for one more byte reaches.
    char beyond = 0;
    if (zip_fread(stream.get(), bytes.data, bytes.size) != static_cast<int64_t>(bytes.size) ||
        zip_fread(stream.get(), &beyond, 1) != 0) {
      refuse(quoted_text(member.name) + " is damaged: " + zip_file_strerror(stream.get()));
    }
    return bytes;
  }

 private:
  struct Discard {
    void operator()(zip_t* archive) const { zip_discard(archive); }
  };

  /// Saving twice to one open file joins two archives, and libzip would then read the first one's
  /// data by the second one's directory. A lone directory ends where the closing records start.
  void refuse_several_archives() const {
    constexpr size_t kClosingRecord = 22;
    constexpr size_t kZip64Records = 76;
    const Bytes closing = file_.from(file_.size - kClosingRecord);
    const auto start = closing.read<uint32_t>(16, "the directory");
    if (!closing.starts_with("PK\x05\x06") || start == UINT32_MAX) return;
    const uint64_t end = uint64_t{start} + closing.read<uint32_t>(12, "the directory");
    if (end + kZip64Records + kClosingRecord < file_.size)
      refuse("it is several zip archives in a row, as from saving twice to one open file");
  }

  /// The sizes are checked before anything is allocated for them.
  void list_members() {
    constexpr uint64_t kBestDeflateRatio = 1032;
    Allowance stored(file_.size, "its members claim more bytes than it has");
    const auto count = static_cast<uint64_t>(zip_get_num_entries(archive_.get(), 0));
    for (uint64_t index = 0; index < count; ++index) {
      zip_stat_t status;
      if (zip_stat_index(archive_.get(), index, 0, &status) != 0)
        refuse(zip_strerror(archive_.get()));
      const bool is_stored = status.comp_method == ZIP_CM_STORE;
      if (status.encryption_method != ZIP_EM_NONE ||
          (!is_stored && status.comp_method != ZIP_CM_DEFLATE)) {
        refuse(quoted_text(status.name) + " is encrypted, or compressed otherwise than by deflate");
      }
      stored.spend(status.comp_size);
      if (status.size > status.comp_size * (is_stored ? 1 : kBestDeflateRatio))
        refuse(quoted_text(status.name) + " claims more bytes than it can hold");
      inflated_ += is_stored ? 0 : status.size;
      if (inflated_ > kMostInflated)
        refuse("it would inflate to over " + std::to_string(kMostInflated >> 30U) + " GiB");
      members_.push_back({status.name, index, status.size, is_stored});
    }
  }

  Bytes file_;
  std::unique_ptr<zip_t, Discard> archive_;
  std::vector<Member> members_;
  uint64_t inflated_ = 0;
};

LOVELY_END_DETAIL
