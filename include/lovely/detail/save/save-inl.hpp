// The definitions of what lovely/save.hpp declares.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <unordered_set>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/files/dtype_names.hpp"
#include "lovely/detail/files/replace_file.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/save/headers.hpp"
#include "lovely/save.hpp"

LOVELY_BEGIN_DETAIL

inline std::string quoted_name(const std::string& name) {
  return name.empty() ? "the tensor" : '"' + printable(name, false) + '"';
}

inline SavedEntry entry_for(const std::string& name, const Facts& facts, bool as_npy) {
  TORCH_CHECK_VALUE(facts.has_values() && facts.kind != Kind::Nested,
                    "lovely::save: each tensor must have values and one shape, but ",
                    quoted_name(name), " is ",
                    facts.has_values() ? "nested" : state_text(facts.state, facts.reason, false));
  // A quantized tensor is written as its values.
  const bool is_quantized = facts.kind == Kind::Quantized;
  const Dtype& dtype = is_quantized ? dtype_of(c10::kFloat) : *facts.dtype;
  SavedEntry entry{name,
                   translate_dtype(dtype.name, &FileDtype::torch,
                                   as_npy ? &FileDtype::numpy : &FileDtype::safetensors),
                   facts.shape, size_of(dtype.encoding()), 0};
  TORCH_CHECK_TYPE(!entry.dtype.empty(), "lovely::save: the dtype must be one that ",
                   as_npy ? "NumPy" : "safetensors", " has, but ", quoted_name(name), " is ",
                   dtype.name);
  entry.bytes = saturating_bytes(*facts.numel, static_cast<int64_t>(entry.element_size));
  TORCH_CHECK_VALUE(entry.bytes < uint64_t{1} << 48U,
                    "lovely::save: each tensor must fit a disk, but ", quoted_name(name), " has ",
                    *facts.numel, " elements");
  if (dtype.values_per_element() > 1) {
    TORCH_CHECK_VALUE(facts.is_strided() && !entry.shape.empty(), "lovely::save: a tensor of ",
                      dtype.name, " must be strided and have a dimension, but ", quoted_name(name),
                      " is not or has none");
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
    TORCH_CHECK_VALUE(!subject.tensor.is_neg(),
                      "lovely::save: a packed tensor must not be a negative view");
    stored_bits(subject).for_each_run(write);
  });
}

inline void check_name(const std::string& name, std::unordered_set<std::string>& taken) {
  bool is_utf8 = true;
  for_each_character(name, [&](std::string_view /*bytes*/, int code) { is_utf8 &= code >= 0; });
  TORCH_CHECK_VALUE(
      is_utf8 && name != "__metadata__" && taken.insert(name).second,
      "lovely::save: each name must be UTF-8, unique and not \"__metadata__\", but got \"",
      printable(name, false), '"');
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API void detail::save_contents(const Contents& contents, const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  const bool as_npy = extension == ".npy";
  for (const char* other : {".pt", ".pth", ".npz", ".ckpt", ".pkl", ".bin"}) {
    TORCH_CHECK_VALUE(
        extension != other,
        "lovely::save: the path must not name another format than .safetensors or .npy, but got ",
        path);
  }
  TORCH_CHECK_VALUE(contents.unseen.empty(),
                    "lovely::save: it must see all of the value, but cannot at \"",
                    printable(contents.unseen[0].name, false), "\": ", contents.unseen[0].reason);

  std::vector<SavedEntry> entries;
  std::vector<at::Tensor> tensors;
  std::unordered_set<std::string> taken;
  for (const NamedTensor& named : contents.tensors) {
    // An undefined tensor in a container stands for none, as a missing gradient does.
    if (!named.tensor.defined() && !named.name.empty()) continue;
    check_name(named.name, taken);
    entries.push_back(inspect(named.tensor, kFactsOnly, [&](const Subject& subject) {
      return entry_for(named.name, subject.facts, as_npy);
    }));
    tensors.push_back(named.tensor);
  }
  TORCH_CHECK_VALUE(!entries.empty() || contents.is_empty(),
                    "lovely::save: the value must hold a defined tensor or be empty, but it holds "
                    "only other things");
  TORCH_CHECK_VALUE(
      !as_npy || (entries.size() == 1 && entries[0].shape.size() <= 32),
      "lovely::save: a .npy file must hold one tensor of at most 32 dimensions, but got ",
      entries.size(), entries.size() == 1 ? " with more" : " tensors");
  const std::string header = as_npy ? npy_header(entries[0]) : safetensors_header(entries);
  TORCH_CHECK_VALUE(header.size() <= kLongestSafetensorsHeader,
                    "lovely::save: the names must fit a header of ", kLongestSafetensorsHeader,
                    " bytes, but they take ", header.size());

  try {
    replace_file(path, [&](std::FILE* file) {
      write_bytes(file, header);
      for (const size_t index : safetensors_order(entries)) write_values(file, tensors[index]);
    });
  } catch (const std::exception& error) {
    TORCH_CHECK(false, "lovely::save: could not write ", path, ": ", cause_of(error));
  }
}

}  // namespace lovely
