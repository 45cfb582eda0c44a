// Reads any part of a member of a zip archive, and verifies its checksum first.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/disk/descriptor.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/disk_file.hpp"
#include "lovely/detail/load/zip_reader.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/reduce/cpu/reducer.hpp"

LOVELY_BEGIN_DETAIL

/// What the members of one archive share.
class ZipArchive {
 public:
  explicit ZipArchive(Bytes file) : file_(std::move(file)) {}

  const Bytes& file() const { return file_; }

  /// Lends `use` a reader that no other thread has. One that has failed is not used again.
  template <class Use>
  void with_reader(Use use) {
    std::unique_ptr<ZipReader> reader;
    if (const ProcessLock lock; !idle_.empty()) {
      reader = std::move(idle_.back());
      idle_.pop_back();
    }
    if (!reader) reader = std::make_unique<ZipReader>(file_);
    use(*reader);
    const ProcessLock lock;
    idle_.push_back(std::move(reader));
  }

  /// The temporary file with a member's inflated bytes. The last two are kept, for a comparison.
  template <class Inflate>
  std::shared_ptr<std::FILE> inflated(uint64_t index, Inflate inflate) {
    {
      const ProcessLock lock;
      if (inflated_[1].index == index) std::swap(inflated_[0], inflated_[1]);
      if (inflated_[0].index == index) return inflated_[0].file;
    }
    OpenFile file(std::tmpfile());
    if (!file) throw_errno();
    inflate(file.get());
    flush_file(file.get());
    Inflated other{index, std::move(file)};
    const ProcessLock lock;
    std::swap(inflated_[0], inflated_[1]);
    std::swap(inflated_[0], other);
    return inflated_[0].file;
  }

 private:
  struct Inflated {
    uint64_t index = UINT64_MAX;
    std::shared_ptr<std::FILE> file;
  };

  Bytes file_;
  // These need a ProcessLock.
  std::vector<std::unique_ptr<ZipReader>> idle_;
  std::array<Inflated, 2> inflated_;
};

class ZipMember final : public Input {
 public:
  ZipMember(std::shared_ptr<ZipArchive> archive, const zip_stat_t& status)
      : archive_(std::move(archive)),
        index_(status.index),
        size_(status.size),
        is_stored_(status.comp_method == ZIP_CM_STORE),
        // torch.save writes 0 when it is told to compute no checksums.
        checksum_(status.crc == 0 ? Checksum::Sound : Checksum::Unchecked) {}

  void read(uint64_t offset, char* to, size_t count) const override {
    if (checksum_ == Checksum::Wrong) refuse(kDamaged);
    if (is_stored_) return read_stored(offset, to, count);
    if (offset + count == size_ && offset <= count) {
      return archive_->with_reader([&](ZipReader& reader) {
        read_from_the_start(reader, offset, to, count);
        verify(reader);
      });
    }
    // Inflating can only start at the start, so parts are read from a temporary file.
    const auto inflate = [&](std::FILE* file) {
      read_all([&](const std::string& piece) { write_bytes(file, piece); });
    };
    if (!read_at(fileno(archive_->inflated(index_, inflate).get()), offset, to, count))
      refuse("its temporary file was cut short");
  }

  void peek(uint64_t offset, char* to, size_t count) const override {
    archive_->with_reader(
        [&](ZipReader& reader) { read_from_the_start(reader, offset, to, count); });
  }

 private:
  enum class Checksum { Unchecked, Sound, Wrong };
  static constexpr const char* kDamaged = "its data is damaged: the checksum does not match";

  void read_from_the_start(ZipReader& reader, uint64_t offset, char* to, size_t count) const {
    reader.open(index_);
    reader.read_in_pieces(offset, [](const std::string& /*skipped*/) {});
    reader.read(to, count);
  }

  template <class Use>
  void read_all(Use use) const {
    archive_->with_reader([&](ZipReader& reader) {
      reader.open(index_);
      reader.read_in_pieces(size_, use);
      verify(reader);
    });
  }

  void verify(ZipReader& reader) const {
    if (checksum_ == Checksum::Sound) return;
    checksum_ = reader.matches_checksum() ? Checksum::Sound : Checksum::Wrong;
    if (checksum_ == Checksum::Wrong) refuse(kDamaged);
  }

  void read_stored(uint64_t offset, char* to, size_t count) const {
    if (place_ == 0)
      archive_->with_reader([&](ZipReader& reader) { place_ = reader.place_of(index_); });
    const auto task = [&](size_t which) {
      if (which == 1) archive_->file().slice(place_ + offset, count, "a member").copy_to(to);
      if (which == 0 && checksum_ != Checksum::Sound) read_all([](const std::string& /*piece*/) {});
    };
    // The checksum takes longer than the copy, so the two run side by side.
    if (checksum_ != Checksum::Sound && count >= 1U << 20U) return run_on_torch_threads(2, task);
    task(0);
    task(1);
  }

  std::shared_ptr<ZipArchive> archive_;
  uint64_t index_;
  uint64_t size_;
  bool is_stored_;
  mutable std::atomic<Checksum> checksum_;
  /// Where a stored member begins in the file; 0 until that is known.
  mutable std::atomic<uint64_t> place_{0};
};

LOVELY_END_DETAIL
