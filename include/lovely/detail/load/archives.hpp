// The containers of PyTorch and NumPy: zip archives, and the legacy format of `torch.save`.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/checkpoint.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/exported.hpp"
#include "lovely/detail/load/npy.hpp"
#include "lovely/detail/load/pickle.hpp"
#include "lovely/detail/load/zip.hpp"

LOVELY_BEGIN_DETAIL

inline void read_zip(const Bytes& file, Collector& collector) {
  const Zip zip(file);
  if (const auto folder = folder_with(zip, "data.pkl"))
    return read_torch_archive(file, zip, *folder, "", collector);
  if (const auto folder = folder_with(zip, "archive_format"))
    return read_exported(TorchRecords(zip, *folder, file.size), collector);
  // Up to PyTorch 2.7, `torch.export` wrote a plain archive of files of `torch.save`.
  if (const TorchRecords records(zip, "", file.size); records.has("serialized_state_dict.pt")) {
    for (const char* name : {"serialized_state_dict.pt", "serialized_constants.pt"}) {
      if (records.has(name) && records.at(name).size > 0)
        read_saved_value(records.at(name), "", collector);
    }
    return;
  }
  const auto is_npy = [](const Zip::Member& member) { return ends_with(member.name, ".npy"); };
  const bool has_array =
      zip.members().empty() || std::any_of(zip.members().begin(), zip.members().end(), is_npy);
  if (!has_array)
    refuse(
        "it is a zip archive, but not of torch.save, torch.export or NumPy; its first member is " +
        quoted_text(zip.members()[0].name));
  for (const Zip::Member& member : zip.members()) {
    const bool is_array = is_npy(member);
    const std::string name = member.name.substr(0, member.name.size() - (is_array ? 4 : 0));
    collector.add_or_skip(name, [&] {
      if (!is_array || !member.bytes.starts_with(kNpyMagic))
        throw Unsupported("a member that is not an array");
      return read_npy(member.bytes, name, collector);
    });
  }
}

/// Its first pickle is one large number, in binary or, with protocol 1, in decimal.
inline bool is_legacy_checkpoint(const Bytes& file) {
  return file.peek(32).find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos ||
         file.starts_with("L119547037146038801333356");
}

/// A pickle does not say how long it is, so ever more is read until it ends. Its nodes point into
/// `text`.
inline std::unique_ptr<Pickle> pickle_at(const Bytes& rest, std::string& text) {
  for (uint64_t size = 4096;; size *= 4) {
    text = rest.peek(size);
    try {
      return std::make_unique<Pickle>(text);
    } catch (const Pickle::CutShort&) {
      if (size >= rest.size) throw;
    }
  }
}

/// Five pickles, of which the last two are the object and the keys of its storages. Then comes each
/// storage, after its count of elements.
inline void read_legacy_checkpoint(const Bytes& file, Collector& collector) {
  size_t next = 0;
  std::array<std::string, 5> texts;
  std::vector<std::unique_ptr<Pickle>> pickles;
  for (std::string& text : texts)
    next += pickles.emplace_back(pickle_at(file.from(next), text))->size();
  const Pickle& object = *pickles[3];
  const Pickle& keys = *pickles[4];

  std::map<std::string_view, const Node*> ids;
  for (const Node& node : object.nodes()) {
    if (is_storage_id(node)) ids.emplace(node.argument(2).as_text(), &node);
  }
  std::map<std::string_view, Bytes> storages;
  for (const Node* key : keys.root().items) {
    if (ids.count(key->as_text()) == 0)
      refuse("its storage " + quoted_text(key->text) + " belongs to no tensor");
    const auto count = file.number_at<uint64_t>(next, "a storage");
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
