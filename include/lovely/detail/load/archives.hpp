// The containers of PyTorch and NumPy: zip archives, and the legacy format of `torch.save`.
#pragma once

#include <caffe2/serialize/inline_container.h>
#include <caffe2/serialize/read_adapter_interface.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/checkpoint.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/npy.hpp"
#include "lovely/detail/load/pickle.hpp"
#include "lovely/detail/load/zip.hpp"

LOVELY_BEGIN_DETAIL

/// The records in the one folder of a PyTorch archive.
class TorchRecords {
 public:
  TorchRecords(Bytes file, const Zip& zip, const std::string& folder)
      : file_(std::move(file)), zip_(zip) {
    for (const Zip::Member& member : zip.members()) {
      if (member.name.compare(0, folder.size(), folder) == 0)
        members_.emplace(member.name.substr(folder.size()), &member);
    }
  }

  bool has(const std::string& name) const { return members_.count(name) > 0; }

  /// libzip tells a record's size and whether it is stored, and LibTorch's reader where it lies.
  Bytes mapped(const std::string& name) {
    const Zip::Member& member = find(name);
    if (!member.is_stored || member.size == 0) return zip_.read(member);
    if (!reader_) reader_.emplace(std::make_shared<Adapter>(file_));
    return file_.slice(reader_->getRecordOffset(name), member.size, "a record");
  }

  /// A pickle takes a hundred times its size in memory, so it may inflate less than data may.
  Bytes copied(const std::string& name) const {
    if (find(name).size > (1U << 20U) + 16 * file_.size)
      refuse("its record " + quoted_text(name) + " would inflate to over 16 times the file's size");
    return zip_.read(find(name));
  }

 private:
  class Adapter final : public caffe2::serialize::ReadAdapterInterface {
   public:
    explicit Adapter(Bytes file) : file_(std::move(file)) {}
    size_t size() const override { return file_.size; }
    size_t read(uint64_t position, void* to, size_t count, const char* /*what*/) const override {
      return file_.read_apart(position, static_cast<char*>(to), count);
    }

   private:
    Bytes file_;
  };

  const Zip::Member& find(const std::string& name) const {
    if (!has(name)) refuse("it lacks the record " + quoted_text(name));
    return *members_.at(name);
  }

  Bytes file_;
  const Zip& zip_;
  std::map<std::string, const Zip::Member*> members_;
  std::optional<caffe2::serialize::PyTorchStreamReader> reader_;
};

/// A TorchScript archive also has the constants of its code.
inline void read_torch_archive(const Bytes& file, const Zip& zip, const std::string& folder,
                               Collector& collector) {
  TorchRecords records(file, zip, folder);
  const bool is_big_endian =
      records.has("byteorder") && records.copied("byteorder").text() == "big";
  for (const std::string name : {"data", "constants"}) {
    if (!records.has(name + ".pkl")) continue;
    const Bytes pickle = records.copied(name + ".pkl");
    const auto find = [&](std::string_view key) {
      return records.mapped(name + '/' + std::string(key));
    };
    add_checkpoint(Pickle(pickle.text()), name == "data" ? "" : name, find, is_big_endian,
                   zip.total_size(), collector);
  }
}

inline void read_zip(const Bytes& file, Collector& collector) {
  const Zip zip(file);
  bool has_array = zip.members().empty();
  for (const Zip::Member& member : zip.members()) {
    const size_t slash = member.name.find('/');
    if (slash != std::string::npos && member.name.substr(slash) == "/data.pkl")
      return read_torch_archive(file, zip, member.name.substr(0, slash + 1), collector);
    has_array |= ends_with(member.name, ".npy");
  }
  if (!has_array)
    refuse("it is a zip archive, but neither of torch.save nor of NumPy; its first member is " +
           quoted_text(zip.members()[0].name));
  for (const Zip::Member& member : zip.members()) {
    const bool is_array = ends_with(member.name, ".npy");
    const std::string name = member.name.substr(0, member.name.size() - (is_array ? 4 : 0));
    collector.add_or_skip(name, [&] {
      const Bytes bytes = is_array ? zip.read(member) : Bytes();
      if (!bytes.starts_with(kNpyMagic)) throw Unsupported("a member that is not an array");
      return read_npy(bytes, name, collector);
    });
  }
}

/// Its first pickle is one large number, in binary or, with protocol 1, in decimal.
inline bool is_legacy_checkpoint(const Bytes& file) {
  return file.text().substr(0, 32).find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") !=
             std::string_view::npos ||
         file.starts_with("L119547037146038801333356");
}

/// Five pickles, of which the last two are the object and the keys of its storages. Then comes each
/// storage, after its count of elements.
inline void read_legacy_checkpoint(const Bytes& file, Collector& collector) {
  size_t next = 0;
  for (int preamble = 0; preamble < 3; ++preamble) next += Pickle(file.from(next).text()).size();
  const Pickle object(file.from(next).text());
  const Pickle keys(file.from(next += object.size()).text());
  next += keys.size();

  std::map<std::string_view, const Node*> ids;
  for (const Node& node : object.nodes()) {
    if (is_storage_id(node)) ids.emplace(node.argument(2).as_text(), &node);
  }
  std::map<std::string_view, Bytes> storages;
  for (const Node* key : keys.root().items) {
    if (ids.count(key->as_text()) == 0)
      refuse("its storage " + quoted_text(key->text) + " belongs to no tensor");
    const auto count = file.read<uint64_t>(next, "a storage");
    const uint64_t size = std::min<uint64_t>(count, UINT64_MAX / 16) *
                          c10::elementSize(storage_type(*ids[key->text]));
    storages[key->text] = file.slice(next + 8, size, "a storage");
    next += 8 + size;
  }
  const auto find = [&](std::string_view key) {
    if (storages.count(key) == 0) refuse("it lacks the storage " + quoted_text(key));
    return storages[key];
  };
  add_checkpoint(object, "", find, false, file.size, collector);
  collector.skip_rest("", file.size - next);
}

LOVELY_END_DETAIL
