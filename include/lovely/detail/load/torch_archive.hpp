// The zip archive that `torch.save` and TorchScript write.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/checkpoint.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/pickle.hpp"
#include "lovely/detail/load/zip.hpp"

LOVELY_BEGIN_DETAIL

/// The records in the one folder of a PyTorch archive.
class TorchRecords {
 public:
  TorchRecords(const Zip& zip, const std::string& folder, uint64_t file_size)
      : file_size_(file_size) {
    for (const Zip::Member& member : zip.members()) {
      if (member.name.compare(0, folder.size(), folder) == 0)
        records_.emplace(member.name.substr(folder.size()), member.bytes);
    }
    is_big_endian_ = has("byteorder") && text("byteorder") == "big";
  }

  bool has(const std::string& name) const { return records_.count(name) > 0; }

  bool is_big_endian() const { return is_big_endian_; }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const auto& record : records_) all.push_back(record.first);
    return all;
  }

  const Bytes& at(const std::string& name) const {
    if (!has(name)) refuse("it lacks the record " + quoted_text(name));
    return records_.at(name);
  }

  /// A pickle takes a hundred times its size in memory, so it may inflate less than data may.
  std::string text(const std::string& name) const {
    if (at(name).size > (1U << 20U) + 16 * file_size_)
      refuse("its record " + quoted_text(name) + " would inflate to over 16 times the file's size");
    return at(name).text();
  }

 private:
  uint64_t file_size_;
  std::map<std::string, Bytes> records_;
  bool is_big_endian_ = false;
};

/// A TorchScript archive also has the constants of its code.
inline void read_torch_archive(const Bytes& file, const Zip& zip, const std::string& folder,
                               const std::string& path, Collector& collector) {
  const TorchRecords records(zip, folder, file.size);

  for (const std::string name : {"data", "constants"}) {
    if (!records.has(name + ".pkl")) continue;
    const std::string pickle = records.text(name + ".pkl");
    const auto find = [&](std::string_view key) {
      return records.at(name + '/' + std::string(key));
    };
    add_checkpoint(Pickle(pickle), name == "data" ? path : child_path(path, name), find,
                   records.is_big_endian(), zip.total_size(), collector);
  }
}

/// The folder, with its slash, in which the archive has that record.
inline std::optional<std::string> folder_with(const Zip& zip, std::string_view record) {
  for (const Zip::Member& member : zip.members()) {
    const size_t start = member.name.find('/') + 1;
    if (start > 0 && std::string_view(member.name).substr(start) == record)
      return member.name.substr(0, start);
  }
  return std::nullopt;
}

/// A file of `torch.save` that lies inside another. Its names start with `path`.
inline void read_saved_value(const Bytes& file, const std::string& path, Collector& collector) {
  const Zip zip(file);
  const std::optional<std::string> folder = folder_with(zip, "data.pkl");
  if (!folder) refuse("a part of it is not a file of torch.save");
  read_torch_archive(file, zip, *folder, path, collector);
}

LOVELY_END_DETAIL
