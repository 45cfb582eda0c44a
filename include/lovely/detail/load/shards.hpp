// Models that are spread over several files.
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
#include "lovely/detail/load/formats.hpp"
#include "lovely/detail/load/json.hpp"

LOVELY_BEGIN_DETAIL

/// The one index in a model's folder, or else its one file of weights. Safetensors come first.
inline std::filesystem::path weights_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    // Hidden files, such as the "._" ones of macOS, are no part of a model.
    if (std::string name = entry.path().filename().string(); name[0] != '.')
      names.push_back(std::move(name));
  }
  std::sort(names.begin(), names.end());
  for (const char* ending :
       {".safetensors.index.json", ".safetensors", ".index.json", "pytorch_model.bin"}) {
    std::vector<std::string> found;
    std::copy_if(names.begin(), names.end(), std::back_inserter(found),
                 [&](const std::string& name) { return ends_with(name, ending); });
    if (found.size() > 1)
      refuse("it is a folder with several candidates, so name one: " +
             first_few(found, quoted_text));
    if (found.empty()) continue;
    if (found[0].find("-of-0") != std::string::npos)
      refuse("it is a folder with the shard " + quoted_text(found[0]) + ", but no index");
    return folder / found[0];
  }
  refuse("it is a folder without an index of shards, a .safetensors file or a pytorch_model.bin");
}

inline TensorFile read_shard(const std::filesystem::path& folder, const std::string& name) {
  const std::filesystem::path relative(name);
  if (relative.is_absolute() || std::find(relative.begin(), relative.end(), "..") != relative.end())
    refuse("its shard " + quoted_text(name) + " lies outside its folder");
  try {
    return read_tensor_file(map_file(folder / relative));
  } catch (const std::exception& error) {
    refuse("its shard " + quoted_text(name) + " cannot be read: " + cause_of(error));
  }
}

/// The shards come in the order of their names.
inline TensorFile read_index(const Bytes& file, const std::filesystem::path& folder) {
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

  Collector collector;
  for (auto& [shard_name, wanted] : names_by_shard) {
    TensorFile shard = read_shard(folder, shard_name);
    for (const auto& [name, t] : shard) {
      if (wanted.erase(name) > 0) {
        collector.add(name, t);
      } else {
        collector.skip(name,
                       "it is in " + quoted_text(shard_name) + ", but the index does not say so");
      }
    }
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

LOVELY_END_DETAIL
