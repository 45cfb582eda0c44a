// The list of a zip archive's members.
#pragma once

#include <zip.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/zip_member.hpp"

LOVELY_BEGIN_DETAIL

class Zip {
 public:
  struct Member {
    std::string name;
    Bytes bytes;
  };

  explicit Zip(Bytes file) : file_(std::move(file)) {
    const auto archive = std::make_shared<ZipArchive>(file_);
    archive->with_reader([&](ZipReader& reader) {
      refuse_several_archives();
      list_members(archive, reader);
    });
  }

  const std::vector<Member>& members() const { return members_; }
  /// The size of the file, and of all that it inflates to.
  uint64_t total_size() const { return file_.size + inflated_; }

 private:
  /// Saving twice to one open file joins two archives, and libzip would then read the first one's
  /// data by the second one's directory. A lone directory ends where the closing records start.
  void refuse_several_archives() const {
    constexpr size_t kClosingRecord = 22;
    constexpr size_t kZip64Records = 76;
    const Bytes closing = file_.from(file_.size - kClosingRecord);
    const auto start = closing.number_at<uint32_t>(16, "the directory");
    if (!closing.starts_with("PK\x05\x06") || start == UINT32_MAX) return;
    const uint64_t end = uint64_t{start} + closing.number_at<uint32_t>(12, "the directory");
    if (end + kZip64Records + kClosingRecord < file_.size)
      refuse("it is several zip archives in a row, as from saving twice to one open file");
  }

  /// The sizes are checked before anything is allocated for them.
  void list_members(const std::shared_ptr<ZipArchive>& archive, ZipReader& reader) {
    constexpr uint64_t kBestDeflateRatio = 1032;
    Allowance stored(file_.size, "its members claim more bytes than it has");
    for (uint64_t index = 0; index < reader.member_count(); ++index) {
      const zip_stat_t status = reader.status_of(index);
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
      members_.push_back(
          {status.name, {std::make_shared<ZipMember>(archive, status), 0, status.size}});
    }
  }

  Bytes file_;
  std::vector<Member> members_;
  uint64_t inflated_ = 0;
};

LOVELY_END_DETAIL
