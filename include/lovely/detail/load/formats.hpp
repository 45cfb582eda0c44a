// Tells the format of a file by its content.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/archives.hpp"
#include "lovely/detail/load/bytes.hpp"
#include "lovely/detail/load/collector.hpp"
#include "lovely/detail/load/npy.hpp"
#include "lovely/detail/load/safetensors.hpp"

LOVELY_BEGIN_DETAIL

/// Whether it starts as a JSON object does. The length of a safetensors header has zeros in it.
inline bool is_json(const Bytes& file) {
  const std::string start = file.peek(256);
  const size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && start[first] == '{' &&
         start.substr(0, 8).find('\0') == std::string_view::npos;
}

/// Its header, after the eight bytes of its length, is a JSON object.
inline bool is_safetensors(const Bytes& file) {
  const std::string start = file.peek(4096);
  const size_t first = start.find_first_not_of(" \t\r\n", 8);
  return first != std::string::npos && start[first] == '{' && (first == 8 || start[7] == 0) &&
         !is_json(file);
}

/// What people most often have in place of a file that we read.
inline const char* foreign_format(const Bytes& file) {
  constexpr std::pair<std::string_view, const char*> kKnown[] = {
      {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file"},
      {"GGUF", "a GGUF file"},
      {"\x89HDF", "an HDF5 file"},
      {"\x1f\x8b", "compressed with gzip; unpack it first"},
      {"<!", "a web page, perhaps from a failed download"},
      {"<html", "a web page, perhaps from a failed download"},
  };
  for (const auto& [start, name] : kKnown) {
    if (file.starts_with(start)) return name;
  }
  const std::string head = file.peek(263);
  if (head.size() > 262 && head.substr(257, 5) == "ustar") return "a tar archive; unpack it first";
  if (file.size > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)
    return "a plain pickle, which torch.save did not write, or one that is cut short";
  return "not a file of safetensors, torch.save, torch.export, TorchScript or NumPy";
}

/// Any format but an index of shards.
inline TensorFile read_tensor_file(const Bytes& file) {
  Collector collector;
  if (file.starts_with(kNpyMagic)) {
    try {
      collector.add("", read_npy(file, "", collector));
    } catch (const Unsupported& unsupported) {
      refuse("it is " + std::string(unsupported.what()));
    }
  } else if (is_safetensors(file)) {
    read_safetensors(file, collector);
  } else if (file.starts_with("PK\x03\x04") || file.starts_with("PK\x05\x06")) {
    read_zip(file, collector);
  } else if (is_legacy_checkpoint(file)) {
    read_legacy_checkpoint(file, collector);
  } else {
    refuse("it is " + std::string(foreign_format(file)));
  }
  return std::move(collector.file);
}

LOVELY_END_DETAIL
