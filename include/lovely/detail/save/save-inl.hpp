// The definitions of what lovely/save.hpp declares.
#pragma once

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <unordered_set>
#include <vector>

#include "lovely/detail/ascii.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/disk/replace_file.hpp"
#include "lovely/detail/file_formats/dtype_names.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/save/headers.hpp"
#include "lovely/detail/save/metadata.hpp"
#include "lovely/save.hpp"

LOVELY_BEGIN_DETAIL

inline std::string quoted_name(const std::string& name) {
  return name.empty() ? "the tensor" : quoted_text(name);
}

inline SavedEntry entry_for(const std::string& name, const Facts& facts, bool as_npy) {
  LOVELY_ENSURE_VALUE(facts.has_values() && facts.kind != Kind::Nested,
                      "lovely::save: each tensor must have values and one shape, but ",
                      quoted_name(name), " is ",
                      facts.has_values() ? "nested" : state_text(facts.state, facts.reason, false));
  LOVELY_ENSURE_VALUE(facts.shape.size() <= kMostDimensions,
                      "lovely::save: each tensor must have at most ", kMostDimensions,
                      " dimensions, but ", quoted_name(name), " has ", facts.shape.size());
  // A quantized tensor is written as its values.
  const bool is_quantized = facts.kind == Kind::Quantized;
  const Dtype& dtype = is_quantized ? dtype_of(c10::kFloat) : *facts.dtype;
  SavedEntry entry{name,
                   translate_dtype(dtype.name, &FileDtype::torch,
                                   as_npy ? &FileDtype::numpy : &FileDtype::safetensors),
                   facts.shape, size_of(dtype.encoding()), 0};
  LOVELY_ENSURE_TYPE(!entry.dtype.empty(), "lovely::save: the dtype must be one that ",
                     as_npy ? "NumPy" : "safetensors", " has, but ", quoted_name(name), " is ",
                     dtype.name);
  entry.bytes = saturating_bytes(*facts.numel, static_cast<int64_t>(entry.element_size));
  LOVELY_ENSURE_VALUE(entry.bytes < uint64_t{1} << 48U,
                      "lovely::save: each tensor must fit a disk, but ", quoted_name(name), " has ",
                      *facts.numel, " elements");
  if (dtype.values_per_element() > 1) {
    LOVELY_ENSURE_VALUE(facts.is_strided() && !entry.shape.empty(), "lovely::save: a tensor of ",
                        dtype.name, " must be strided and have a dimension, but ",
                        quoted_name(name), " is not or has none");
    entry.shape.back() *= dtype.values_per_element();
  }
  return entry;
}

inline void write_values(std::FILE* file, const at::Tensor& t) {
  inspect(t, kValues, [&](const Subject& subject) {
    require_values("save", subject.facts);
    const auto write = [&](Encoding encoding, const char* elements, size_t count) {
      write_bytes(file, {elements, count * size_of(encoding)});
    };
    if (!subject.source) return;
    if (subject.facts.dtype->values_per_element() == 1) return subject.source->for_each_run(write);
    LOVELY_ENSURE_VALUE(!subject.tensor.is_neg(),
                        "lovely::save: a packed tensor must not be a negative view");
    stored_bits(subject).for_each_run(write);
  });
}

inline bool is_utf8(const std::string& text) {
  bool is_sound = true;
  for_each_character(text, [&](std::string_view /*bytes*/, int code) { is_sound &= code >= 0; });
  return is_sound;
}

inline void check_name(const std::string& name, std::unordered_set<std::string>& taken) {
  LOVELY_ENSURE_VALUE(name.size() <= kLongestName, "lovely::save: each name must have at most ",
                      kLongestName, " bytes, but ", quoted_text(name), " has ", name.size());
  LOVELY_ENSURE_VALUE(
      is_utf8(name) && name != "__metadata__" && taken.insert(name).second,
      "lovely::save: each name must be UTF-8, unique and not \"__metadata__\", but got ",
      quoted_text(name));
}

inline void check_value(const NamedValue& named, bool as_npy) {
  LOVELY_ENSURE_VALUE(
      named.name != kOrderKey && named.name != kTypesKey,
      "lovely::save: a value must not have a name that the format keeps for itself, but got ",
      quoted_text(named.name));
  LOVELY_ENSURE_VALUE(!named.value.isString() || is_utf8(named.value.toStringRef()),
                      "lovely::save: each string must be UTF-8, but ", quoted_text(named.name),
                      " is not; make a tensor of its bytes");
  // Nearly every safetensors file has a format, which says nothing about its tensor.
  LOVELY_ENSURE_VALUE(
      !as_npy || named.name == "format",
      "lovely::save: a .npy file must hold one tensor and nothing else, but got the value ",
      quoted_text(named.name));
}

/// The formats have only dense tensors, so a small sparse or expanded one could fill the disk.
class Growth {
 public:
  void add(const SavedEntry& entry, const Subject& subject) {
    const Facts& facts = subject.facts;
    uint64_t held = facts.kind == Kind::Zeros ? 0 : facts.nbytes.value_or(0);
    if (facts.is_strided() && has_real_storage(subject.tensor))
      held = std::min<uint64_t>(held, subject.tensor.storage().nbytes());
    if (entry.bytes / kFactor > held) excess_ += entry.bytes - held * kFactor;
    LOVELY_ENSURE_VALUE(
        excess_ <= kMostExcess,
        "lovely::save: sparse and expanded tensors are written dense, and must not grow to over ",
        kFactor, " times their bytes and ", kMostExcess >> 20U, " MiB, but ",
        quoted_name(entry.name), " would grow from ", held, " to ", entry.bytes,
        " bytes; save its parts, or make it dense first");
  }

 private:
  static constexpr uint64_t kFactor = 1000;
  static constexpr uint64_t kMostExcess = uint64_t{64} << 20U;
  uint64_t excess_ = 0;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API void detail::save_contents(const Contents& contents, const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  const bool as_npy = extension == ".npy";
  for (const char* other : {".pt", ".pth", ".npz", ".ckpt", ".pkl", ".bin"}) {
    LOVELY_ENSURE_VALUE(
        extension != other,
        "lovely::save: the path must not name another format than .safetensors or .npy, but got ",
        quoted_path(path));
  }
  LOVELY_ENSURE_VALUE(
      contents.unseen.empty(), "lovely::save: it must see all of the value, but cannot at ",
      quoted_text(contents.unseen[0].name), ": ", contents.unseen[0].reason,
      contents.has_file ? "; clear the file's `skipped` to save the rest"
                        : "; leave it out, or list the members of a struct in lovely::Members");

  std::vector<SavedEntry> entries;
  std::vector<at::Tensor> tensors;
  std::unordered_set<std::string> taken;
  Growth growth;
  for (const NamedTensor& named : contents.tensors) {
    // An undefined tensor in a container stands for none, as a missing gradient does.
    if (!named.tensor.defined() && !named.name.empty()) continue;
    check_name(named.name, taken);
    inspect(named.tensor, kFactsOnly, [&](const Subject& subject) {
      growth.add(entries.emplace_back(entry_for(named.name, subject.facts, as_npy)), subject);
    });
    tensors.push_back(named.tensor);
  }
  for (const NamedValue& named : contents.values) {
    check_name(named.name, taken);
    check_value(named, as_npy);
  }
  LOVELY_ENSURE_VALUE(
      !entries.empty() || contents.is_empty() ||
          (!contents.values.empty() && !contents.has_own_module),
      "lovely::save: the value must hold a defined tensor or be empty, but it holds "
      "only other things");
  LOVELY_ENSURE_VALUE(
      !as_npy || (entries.size() == 1 && entries[0].shape.size() <= 32),
      "lovely::save: a .npy file must hold one tensor of at most 32 dimensions, but got ",
      entries.size(), entries.size() == 1 ? " with more" : " tensors");
  const std::string header =
      as_npy ? npy_header(entries[0]) : safetensors_header(entries, metadata_for(contents.values));
  LOVELY_ENSURE_VALUE(
      header.size() <= kLongestSafetensorsHeader && json_items_in(header) <= kMostItems,
      "lovely::save: the names and values must fit a header of ", kLongestSafetensorsHeader,
      " bytes and ", kMostItems, " items, but they take ", header.size(), " and ",
      json_items_in(header));

  std::string place;
  try {
    replace_file(path, [&](std::FILE* file) {
      write_bytes(file, header);
      for (const size_t index : safetensors_order(entries)) {
        place = quoted_name(entries[index].name) + " to ";
        write_values(file, tensors[index]);
      }
      place.clear();
    });
  } catch (const std::exception& error) {
    LOVELY_ENSURE(false, "lovely::save: could not write ", place, quoted_path(path), ": ",
                  printable(cause_of(error), false));
  }
}

}  // namespace lovely
