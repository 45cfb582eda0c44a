// The safetensors format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <locale>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/dtype_names.hpp"
#include "lovely/detail/file_formats/metadata_keys.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/file_storage.hpp"
#include "lovely/detail/load/json.hpp"
#include "lovely/detail/load/tensors.hpp"

LOVELY_BEGIN_DETAIL

struct SafetensorsEntry {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

inline SafetensorsEntry safetensors_entry(const std::string& name, const nlohmann::json& fields) {
  const auto malformed = [&](const char* key) {
    return "its header has no sound " + std::string(key) + " for " + quoted_text(name);
  };
  const auto counts = [&](const char* key) {
    const auto is_count = [](const nlohmann::json& x) {
      return x.is_number_unsigned() && x.get<uint64_t>() <= INT64_MAX;
    };
    if (!fields.contains(key) || !fields[key].is_array() ||
        !std::all_of(fields[key].begin(), fields[key].end(), is_count))
      refuse(malformed(key));
    return fields[key].get<std::vector<int64_t>>();
  };
  const std::vector<int64_t> offsets = counts("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) refuse(malformed("data_offsets"));
  if (!fields.contains("dtype") || !fields["dtype"].is_string()) refuse(malformed("dtype"));
  return {name, fields["dtype"].get<std::string>(), counts("shape"), offsets[0], offsets[1]};
}

inline at::Tensor safetensors_tensor(SafetensorsEntry entry, const Bytes& data) {
  const auto type =
      scalar_type_named(translate_dtype(entry.dtype, &FileDtype::safetensors, &FileDtype::torch));
  if (!type)
    throw Unsupported("a tensor of the dtype " + quoted_text(entry.dtype) +
                      ", which this LibTorch lacks");
  // The format counts the values of a packed dtype, and LibTorch its bytes.
  if (const int packed = dtype_of(*type).values_per_element(); packed > 1) {
    if (entry.shape.empty() || entry.shape.back() % packed != 0)
      throw Unsupported("a packed tensor whose rows are not whole bytes");
    entry.shape.back() /= packed;
  }
  const size_t size = c10::elementSize(*type);
  const auto length = static_cast<uint64_t>(entry.end - entry.begin);
  if (static_cast<uint64_t>(checked_count(entry.shape)) * size != length)
    refuse("the shape of " + quoted_text(entry.name) + " does not fit its " +
           std::to_string(length) + " bytes");
  return checked_tensor(
      storage_over(data.slice(static_cast<uint64_t>(entry.begin), length, "a tensor")), *type,
      row_major(entry.shape));
}

/// The order that `save` wrote down; empty if another program has changed the tensors since.
inline std::vector<size_t> saved_order(const std::string& text, size_t count) {
  std::vector<size_t> order;
  std::vector<bool> is_taken(count);
  std::istringstream words(text);
  words.imbue(std::locale::classic());
  for (size_t rank = 0; words >> rank; is_taken[rank] = true) {
    if (rank >= count || is_taken[rank]) return {};
    order.push_back(rank);
  }
  return order.size() == count ? order : std::vector<size_t>();
}

/// A float as `to_json` writes it.
inline std::optional<double> saved_float(const nlohmann::json& value) {
  if (value.is_number()) return value.get<double>();
  if (value == "nan") return not_a_number();
  if (value == "inf" || value == "-inf") return value == "inf" ? infinity() : -infinity();
  return std::nullopt;
}

/// The text stays a string if it is not of its type, as after another program has changed it.
inline c10::IValue saved_value(const std::string& text, const nlohmann::json& type) {
  if (text.size() > 100) return text;
  const auto value = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (type == "none" && value.is_null()) return {};
  if (type == "bool" && value.is_boolean()) return value.get<bool>();
  if (type == "int" && value.is_number_integer() && std::to_string(value.get<int64_t>()) == text)
    return value.get<int64_t>();
  if (const auto number = saved_float(value.is_number() ? value : nlohmann::json(text));
      number && type == "float")
    return *number;
  if (type == "complex" && value.is_array() && value.size() == 2 && saved_float(value[0]) &&
      saved_float(value[1]))
    return c10::complex<double>(*saved_float(value[0]), *saved_float(value[1]));
  return text;
}

inline void add_metadata(const nlohmann::json& metadata, Collector& collector) {
  const nlohmann::json types = parse_json(metadata.value(kTypesKey, "{}"), "its lovely.types");
  for (const auto& item : metadata.items()) {
    if (item.key() == kOrderKey || item.key() == kTypesKey) continue;
    const auto text = item.value().get<std::string>();
    const auto type = types.find(item.key());
    collector.add_plain(item.key(), type != types.end() ? saved_value(text, *type) : text);
  }
}

inline void read_safetensors(const Bytes& file, Collector& collector) {
  const auto length = file.number_at<uint64_t>(0, "the header");
  if (length > kLongestSafetensorsHeader)
    refuse("its safetensors header claims " + std::to_string(length) + " bytes, and the limit is " +
           std::to_string(kLongestSafetensorsHeader));
  const nlohmann::json header =
      parse_json(file.slice(8, length, "the header").text(), "its header");
  const Bytes data = file.from(8 + length);

  std::vector<SafetensorsEntry> entries;  // They come sorted by name.
  for (const auto& item : header.items()) {
    if (item.key() != "__metadata__")
      entries.push_back(safetensors_entry(item.key(), item.value()));
  }
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::tie(entries[a].begin, entries[a].end) < std::tie(entries[b].begin, entries[b].end);
  });
  int64_t end = 0;
  for (const size_t index : order) {
    if (entries[index].begin != std::exchange(end, entries[index].end))
      refuse("its tensors overlap or leave a gap at " + quoted_text(entries[index].name));
  }
  if (data.slice(0, static_cast<uint64_t>(end), "the data").size != data.size)
    refuse("it has bytes after its last tensor");

  // A tensor has the first claim to a name, so the metadata is added last.
  const nlohmann::json none = nlohmann::json::object();
  const nlohmann::json& metadata =
      header.contains("__metadata__") && !header["__metadata__"].is_null() ? header["__metadata__"]
                                                                           : none;
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(),
                                            [](const nlohmann::json& x) { return x.is_string(); }))
    refuse("its __metadata__ must hold only strings");
  if (const std::vector<size_t> saved = saved_order(metadata.value(kOrderKey, ""), entries.size());
      !saved.empty())
    order = saved;
  for (const size_t index : order)
    collector.add_or_skip(entries[index].name,
                          [&] { return safetensors_tensor(entries[index], data); });
  add_metadata(metadata, collector);
}

LOVELY_END_DETAIL
