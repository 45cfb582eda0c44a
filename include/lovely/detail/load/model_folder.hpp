// A model's folder, whose tensors may be spread over several files that an index lists.
#pragma once

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/load/disk_file.hpp"
#include "lovely/detail/load/distributed.hpp"
#include "lovely/detail/load/formats.hpp"
#include "lovely/detail/load/json.hpp"

LOVELY_BEGIN_DETAIL

/// Whether the name is like "model-00001-of-00002.safetensors".
inline bool is_shard_name(const std::string& name) {
  const auto is_digit = [&](size_t at) {
    return at < name.size() && name[at] >= '0' && name[at] <= '9';
  };
  for (const std::string word : {"-of-", "_of_"}) {
    const size_t at = name.rfind(word);
    if (at != std::string::npos && is_digit(at - 1) && is_digit(at + word.size())) return true;
  }
  return false;
}

/// Whether the name is like "model-00001-of-00001.safetensors".
inline bool is_only_shard(const std::string& name) {
  const size_t count = name.find_first_not_of('0', name.rfind("of") + 3);
  return count != std::string::npos && name.substr(count) == "1.safetensors";
}

/// The one index or file of weights in a model's folder. To guess among several could open the
/// wrong weights, but the hub's `.bin` beside a `.safetensors` is the same model.
inline std::filesystem::path weights_in(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / ".metadata")) return folder / ".metadata";
  std::set<std::string> names;
  std::set<std::string> shards;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    // Hidden files, such as the "._" ones of macOS, are no part of a model.
    if (name[0] == '.') continue;
    if (ends_with(name, ".distcp"))
      refuse("it is a distributed checkpoint without its .metadata, which is written last");
    if (is_shard_name(name) && (ends_with(name, ".safetensors") || ends_with(name, ".bin"))) {
      shards.insert(name);
    } else if (ends_with(name, ".safetensors") || ends_with(name, ".index.json") ||
               ends_with(name, "pytorch_model.bin")) {
      names.insert(name);
    }
  }
  const auto is_index = [](const std::string& name) { return ends_with(name, ".index.json"); };
  if (!shards.empty() && std::none_of(names.begin(), names.end(), is_index)) {
    const std::string& first = *shards.begin();
    if (names.empty() && shards.size() == 1 && is_only_shard(first)) return folder / first;
    refuse("a shard may be missing: it is a folder with the shard " + quoted_text(first) +
           ", but no index");
  }
  const auto has_safetensors = [&](const std::string& stem) {
    return names.count(stem + ".safetensors") + names.count(stem + ".safetensors.index.json") > 0;
  };
  std::vector<std::string> found;
  std::copy_if(names.begin(), names.end(), std::back_inserter(found), [&](const std::string& name) {
    const std::string stem = name.substr(0, name.rfind(".bin"));
    return !has_safetensors(stem) && !(stem == "pytorch_model" && has_safetensors("model"));
  });
  if (found.size() > 1)
    refuse("it is a folder with several candidates, so name one: " + first_few(found, quoted_text));
  if (found.size() == 1) return folder / found[0];
  refuse("it is a folder without an index of shards, a .safetensors file or a pytorch_model.bin");
}

/// Returns `use(bytes)`.
template <class Use>
auto with_shard(const std::filesystem::path& folder, const std::string& name, Use use) {
  const std::filesystem::path relative(name);
  if (relative.is_absolute() || std::find(relative.begin(), relative.end(), "..") != relative.end())
    refuse("its shard " + quoted_text(name) + " lies outside its folder");
  try {
    return use(open_bytes(folder / relative));
  } catch (const std::exception& error) {
    refuse("its shard " + quoted_text(name) + " cannot be read: " + cause_of(error));
  }
}

/// The names of the tensors in each shard of an index.
inline std::map<std::string, std::set<std::string>> shards_of_index(const Bytes& file) {
  if (file.size > kLongestSafetensorsHeader)
    refuse("it is JSON of over " + std::to_string(kLongestSafetensorsHeader) + " bytes");
  const nlohmann::json index = parse_json(file.text(), "it");
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    refuse("it is JSON, but has no weight_map of shards");
  std::map<std::string, std::set<std::string>> names_by_shard;
  for (const auto& item : index["weight_map"].items()) {
    if (!item.value().is_string())
      refuse("its weight_map has no file name for " + quoted_text(item.key()));
    names_by_shard
        [std::filesystem::path(item.value().get<std::string>()).lexically_normal().string()]
            .insert(item.key());
  }
  return names_by_shard;
}

/// The shards come in the order of their names.
inline TensorFile read_index(const Bytes& file, const std::filesystem::path& folder) {
  Collector collector;
  for (auto& listed : shards_of_index(file)) {
    const std::string& shard_name = listed.first;
    std::set<std::string>& wanted = listed.second;
    TensorFile shard = with_shard(folder, shard_name, read_tensor_file);
    FileAccess::for_each_without_reading(shard, [&](const std::string& name, const at::Tensor& t) {
      if (wanted.erase(name) > 0) {
        collector.add(name, t);
      } else {
        collector.skip(name,
                       "it is in " + quoted_text(shard_name) + ", but the index does not say so");
      }
    });
    for (const Skipped& item : shard.skipped) {
      wanted.erase(item.name);
      collector.skip(item.name, item.reason);
    }
    if (!wanted.empty())
      refuse("its shard " + quoted_text(shard_name) + " lacks " + quoted_text(*wanted.begin()));
    collector.file.metadata.merge(shard.metadata);
  }
  return std::move(collector.file);
}

/// A file of any format, which may name others in its folder.
inline TensorFile read_any_file(const Bytes& file, const std::filesystem::path& folder) {
  if (is_json(file)) return read_index(file, folder);
  if (!is_distributed_metadata(file)) return read_tensor_file(file);
  const auto open = [&](const std::string& name) {
    return with_shard(folder, name, [](Bytes bytes) { return bytes; });
  };
  return DistributedReader(file, open).read();
}

LOVELY_END_DETAIL
