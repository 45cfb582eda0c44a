// The bytes that stand before the data in each format. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/dtype_names.hpp"
#include "lovely/detail/file_formats/metadata_keys.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// A tensor as a file declares it.
struct SavedEntry {
  std::string name;
  /// In the format's own words.
  std::string_view dtype;
  std::vector<int64_t> shape;
  size_t element_size;
  uint64_t bytes;
};

template <class Length>
std::string little_endian(size_t length) {
  std::string bytes(sizeof(Length), '\0');
  store(bytes.data(), static_cast<Length>(length));
  return bytes;
}

inline std::string npy_header(const SavedEntry& entry) {
  std::string shape;
  for (const int64_t size : entry.shape) shape += std::to_string(size) + ", ";
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 entry.element_size == 1 ? '|' : '<', entry.dtype, shape);
  text.append(63 - (10 + text.size()) % 64, ' ') += '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + little_endian<uint16_t>(text.size()) + text;
}

/// The order of the data. The widest elements come first, which keeps every tensor aligned.
inline std::vector<size_t> safetensors_order(const std::vector<SavedEntry>& entries) {
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return entries[a].element_size > entries[b].element_size;
  });
  return order;
}

using Metadata = std::map<std::string, std::string>;

inline std::string json_of_strings(const Metadata& strings) {
  const auto member = [](const auto& item) {
    return Json(item.first).text + ':' + Json(item.second).text;
  };
  return '{' + join(strings, ",", member) + '}';
}

inline std::string safetensors_header(const std::vector<SavedEntry>& entries, Metadata metadata) {
  std::vector<std::string_view> sorted;
  sorted.reserve(entries.size());
  for (const SavedEntry& entry : entries) sorted.emplace_back(entry.name);
  std::sort(sorted.begin(), sorted.end());
  const auto rank = [&](const SavedEntry& entry) {
    return std::to_string(std::lower_bound(sorted.begin(), sorted.end(), entry.name) -
                          sorted.begin());
  };

  metadata[kOrderKey] = join(entries, " ", rank);
  std::string text = "{\"__metadata__\":" + json_of_strings(metadata);
  uint64_t offset = 0;
  for (const size_t index : safetensors_order(entries)) {
    const SavedEntry& entry = entries[index];
    const std::array<uint64_t, 2> offsets{offset, offset + entry.bytes};
    text += ',' + Json(entry.name).text + ':' +
            Json::object({{"dtype", entry.dtype},
                          {"shape", Json::array(entry.shape)},
                          {"data_offsets", Json::array(offsets)}})
                .text;
    offset = offsets[1];
  }
  text += '}';
  text.append((64 - (8 + text.size()) % 64) % 64, ' ');
  return little_endian<uint64_t>(text.size()) + text;
}

LOVELY_END_DETAIL
