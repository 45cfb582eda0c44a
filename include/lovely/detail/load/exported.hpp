// The weights and the constants in an archive of `torch.export`. Its program is not read.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/json.hpp"
#include "lovely/detail/load/torch_archive.hpp"

LOVELY_BEGIN_DETAIL

/// The export schema has numbers of its own.
inline c10::ScalarType exported_type(int64_t code) {
  constexpr std::pair<int64_t, const char*> kNames[] = {{1, "uint8"},
                                                        {2, "int8"},
                                                        {3, "int16"},
                                                        {4, "int32"},
                                                        {5, "int64"},
                                                        {6, "float16"},
                                                        {7, "float32"},
                                                        {8, "float64"},
                                                        {9, "complex32"},
                                                        {10, "complex64"},
                                                        {11, "complex128"},
                                                        {12, "bool"},
                                                        {13, "bfloat16"},
                                                        {28, "uint16"},
                                                        {29, "float8_e4m3fn"},
                                                        {30, "float8_e5m2"},
                                                        {31, "float8_e4m3fnuz"},
                                                        {32, "float8_e5m2fnuz"},
                                                        {33, "float8_e8m0fnu"},
                                                        {34, "uint32"},
                                                        {35, "uint64"}};
  for (const auto& [known, name] : kNames) {
    if (known == code) return dense_type_named(name);
  }
  throw Unsupported("a tensor of the unknown dtype " + std::to_string(code));
}

/// One of the folders "data/weights/" and "data/constants/".
class ExportedFolder {
 public:
  ExportedFolder(const TorchRecords& records, std::string folder, Collector& collector)
      : records_(records), folder_(std::move(folder)), collector_(collector) {}

  void add(const std::string& config_name, const std::string& prefix) {
    const std::string what = "its record " + quoted_text(config_name);
    const nlohmann::json whole = parse_json(records_.text(config_name), what.c_str());
    try {
      std::vector<std::pair<std::string, std::string>> entries;
      const nlohmann::json& config = whole.at("config");
      for (const auto& item : config.items())
        entries.emplace_back(item.value().at("path_name"), item.key());
      // The records are numbered in the order of the model.
      std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
        return a.first.size() != b.first.size() ? a.first.size() < b.first.size()
                                                : a.first < b.first;
      });
      for (const auto& [record, name] : entries)
        add_entry(child_path(prefix, name), record, config.at(name));
    } catch (const nlohmann::json::exception& error) {
      refuse(what + " is damaged: " + printable(std::string(error.what()).substr(0, 200), false));
    }
  }

 private:
  void add_entry(const std::string& name, const std::string& record, const nlohmann::json& entry) {
    const Bytes& bytes = records_.at(folder_ + record);
    if (record.find("_obj_") != std::string::npos)
      return collector_.skip(name, "an object of a custom class");
    if (!entry.at("use_pickle").get<bool>())
      return collector_.add_or_skip(
          name, [&] { return tensor_in(record, bytes, entry.at("tensor_meta")); });
    // Each name would cost as much as the whole pickle.
    const auto [first, is_new] = pickled_.emplace(record, name);
    if (is_new) return read_saved_value(bytes, name, collector_);
    collector_.file.contains(first->second)
        ? collector_.add(name, FileAccess::without_reading(collector_.file, first->second))
        : collector_.skip(name, "the same as " + quoted_text(first->second));
  }

  static int64_t integer_in(const nlohmann::json& value) {
    if (!value.contains("as_int")) throw Unsupported("a tensor with symbolic sizes");
    if (!value["as_int"].is_number_integer()) refuse("a size or a stride is no integer");
    return value["as_int"].get<int64_t>();
  }

  at::Tensor tensor_in(const std::string& record, const Bytes& bytes, const nlohmann::json& facts) {
    constexpr int kStrided = 7;
    if (facts.at("layout") != kStrided)
      throw Unsupported("a tensor whose layout the archive cannot hold");
    const c10::ScalarType type = exported_type(integer_in({{"as_int", facts.at("dtype")}}));
    View view{{}, {}, integer_in(facts.at("storage_offset"))};
    for (const nlohmann::json& size : facts.at("sizes")) view.sizes.push_back(integer_in(size));
    for (const nlohmann::json& stride : facts.at("strides"))
      view.strides.push_back(integer_in(stride));
    if (bytes.size == 0 && checked_count(view.sizes) > 0)
      throw Unsupported("a fake or meta tensor, which has no data");
    c10::Storage& storage = storages_[record];
    if (!storage)
      storage = storage_over(bytes, records_.is_big_endian() ? swapped_width_of(type) : 1);
    return checked_tensor(storage, type, view);
  }

  const TorchRecords& records_;
  std::string folder_;
  Collector& collector_;
  /// Tied weights share a record.
  std::map<std::string, c10::Storage> storages_;
  std::map<std::string, std::string> pickled_;
};

/// With several models, each has its name in front.
inline void read_exported(const TorchRecords& records, Collector& collector) {
  constexpr std::string_view kWeights = "data/weights/";
  std::set<std::string> models;
  for (const std::string& name : records.names()) {
    for (const std::string_view end : {"_weights_config.json", ".pt"}) {
      if (name.rfind(kWeights, 0) == 0 && ends_with(name, end))
        models.insert(name.substr(kWeights.size(), name.size() - kWeights.size() - end.size()));
    }
  }
  if (models.empty())
    refuse(
        "it is a .pt2 archive without weights; those of AOTInductor are a part of its compiled "
        "library");
  for (const std::string kind : {"weights", "constants"}) {
    const std::string folder = "data/" + kind + '/';
    ExportedFolder reader(records, folder, collector);
    for (const std::string& model : models) {
      const std::string prefix = models.size() > 1 ? model : "";
      const std::string start = folder + model;
      // Older archives have one file of `torch.save`, which is empty if there is nothing.
      if (!records.has(start + ".pt")) {
        reader.add(fmt::format("{}_{}_config.json", start, kind), prefix);
      } else if (records.at(start + ".pt").size > 0) {
        read_saved_value(records.at(start + ".pt"), prefix, collector);
      }
    }
  }
}

LOVELY_END_DETAIL
