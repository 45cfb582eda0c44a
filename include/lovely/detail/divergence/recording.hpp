// Sorts the tensors of a reference into passes, by their names. It reads none of them.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/walk/contents.hpp"

LOVELY_BEGIN_DETAIL

/// The keys of a recording's metadata. docs/porting.md describes the format.
inline constexpr const char* kWeightsKey = "lovely.weights";
inline constexpr const char* kUnrecordedKey = "lovely.unrecorded";
inline constexpr const char* kMasksKey = "lovely.masks";
/// Under kMasksKey, it stands for a kernel that may be an attention.
inline constexpr const char* kKernelMark = "?";
inline constexpr const char* kOperatorsKey = "lovely.operators";
/// The tensor with a row for each operator: the line of its name under kOperatorsKey, and its hash.
inline constexpr const char* kHashesName = "operators:hashes";

/// The buffers that training changes, and that a port must load.
inline bool is_running_statistic(const std::string& name) {
  return name.compare(name.rfind('.') + 1, 8, "running_") == 0;
}

struct Recorded {
  enum class Role { Input, Layer, Output, Cache, Loss, Gradient, Update, Returned };

  std::string name;
  /// It may still be in its file.
  at::Tensor stored;
  Role role = Role::Layer;
  /// The module or the parameter: the name without its role, and without the "#2" of a later call.
  std::string subject = {};
  /// What the original gave when it ran in that dtype.
  at::Tensor in_bfloat16 = {};
  at::Tensor in_float16 = {};
  /// The KeyCounts of the attentions that ran just before it, as text.
  std::vector<std::string> masks = {};
  /// A kernel ran just before it that the recorder could not see into, or it did not look.
  bool may_follow_kernel = false;
};
using Role = Recorded::Role;

inline Recorded recorded_from(const std::string& name, const at::Tensor& stored) {
  constexpr std::pair<std::string_view, Role> kPrefixes[] = {{"cache:", Role::Cache},
                                                             {"backward:", Role::Loss},
                                                             {"grad:", Role::Gradient},
                                                             {"update:", Role::Update},
                                                             {"returned:", Role::Returned}};
  Recorded recorded{name, stored, Role::Layer, name.substr(0, name.rfind('#'))};
  const std::string head = recorded.subject.substr(0, recorded.subject.find('.'));
  if (head == "input") recorded.role = Role::Input;
  if (head == "output") recorded.role = Role::Output;
  for (const auto& [prefix, role] : kPrefixes) {
    if (name.rfind(prefix, 0) != 0) continue;
    recorded.role = role;
    recorded.subject.erase(0, prefix.size());
  }
  return recorded;
}

struct Recording {
  std::vector<std::vector<Recorded>> passes;
  /// What `generate` returned, or what a Recorder was given as the result.
  std::vector<Recorded> returned;
  at::Tensor hashes;
  /// A map or a file has sorted it by name, so its order says nothing.
  bool is_sorted = false;
  bool has_gradients = false;
  bool has_updates = false;
  /// Its recorder has looked for attentions, though it may have found none.
  bool has_masks = false;
  /// Each pass goes on from the one before.
  bool has_cache = false;
  /// The tensor that the file has handed out under a name by now. Null if it is no file.
  std::function<at::Tensor(const std::string&)> handed_out;
};

/// In a sorted reference, "fc#2" is taken to belong with "output#2".
inline void sort_into_passes(std::vector<Recorded>& all) {
  const auto number_of = [](const Recorded& recorded) {
    const size_t mark = recorded.name.rfind('#');
    return mark == std::string::npos ? 1 : std::strtol(&recorded.name[mark + 1], nullptr, 10);
  };
  const bool has_passes = std::any_of(all.begin(), all.end(), [&](const Recorded& recorded) {
    return recorded.role == Role::Output && number_of(recorded) > 1;
  });
  std::stable_sort(all.begin(), all.end(), [&](const Recorded& a, const Recorded& b) {
    return std::pair(has_passes ? number_of(a) : 0, a.role) <
           std::pair(has_passes ? number_of(b) : 0, b.role);
  });
}

/// "" if the file has no such text.
inline std::string text_in(const Contents& contents, const std::string& key) {
  for (const NamedValue& named : contents.values) {
    if (named.name == key && named.value.isString()) return named.value.toStringRef();
  }
  return "";
}

/// Each line has the counts of one attention, a tab, and the name of the tensor after it.
inline std::unordered_map<std::string, std::vector<std::string>> masks_in(
    const Contents& contents) {
  std::unordered_map<std::string, std::vector<std::string>> masks;
  std::istringstream lines(text_in(contents, kMasksKey));
  for (std::string line; std::getline(lines, line);) {
    const size_t tab = line.find('\t');
    if (tab != std::string::npos) masks[line.substr(tab + 1)].push_back(line.substr(0, tab));
  }
  return masks;
}

/// A pass ends with its outputs, and with what training adds to those.
inline Recording recording_from(const Contents& contents) {
  Recording recording;
  std::vector<Recorded> all;
  std::unordered_map<std::string, at::Tensor> in_16_bits;
  auto masks = masks_in(contents);
  recording.has_masks =
      std::any_of(contents.values.begin(), contents.values.end(),
                  [](const NamedValue& named) { return named.name == kMasksKey; });
  for (const NamedTensor& named : contents.tensors) {
    if (named.name == kHashesName) {
      recording.hashes = named.tensor;
    } else if (named.name.rfind("bfloat16:", 0) == 0 || named.name.rfind("float16:", 0) == 0) {
      in_16_bits.emplace(named.name, named.tensor);
    } else {
      Recorded recorded = recorded_from(named.name, named.tensor);
      recorded.may_follow_kernel = !recording.has_masks;
      auto own = masks.extract(named.name);
      for (size_t i = 0; own && i < own.mapped().size(); ++i) {
        std::string& counts = own.mapped()[i];
        recorded.may_follow_kernel |= counts == kKernelMark;
        if (counts != kKernelMark) recorded.masks.push_back(std::move(counts));
      }
      (recorded.role == Role::Returned ? recording.returned : all).push_back(std::move(recorded));
    }
  }
  const auto by_name = [](const Recorded& a, const Recorded& b) { return a.name < b.name; };
  recording.is_sorted = std::is_sorted(all.begin(), all.end(), by_name);
  if (recording.is_sorted) sort_into_passes(all);

  const auto is_output = [](const Recorded& recorded) { return recorded.role == Role::Output; };
  const auto last_output = std::find_if(all.rbegin(), all.rend(), is_output).base();
  std::set<std::string> outputs;
  recording.passes.emplace_back();
  for (auto each = all.begin(); each != all.end(); ++each) {
    const bool goes_on =
        each->role == Role::Output ? outputs.count(each->subject) == 0 : each->role > Role::Output;
    if (!outputs.empty() && !goes_on && each < last_output) {
      recording.passes.emplace_back();
      outputs.clear();
    }
    if (is_output(*each)) outputs.insert(each->subject);
    recording.has_gradients |= each->role == Role::Gradient;
    recording.has_updates |= each->role == Role::Update;
    recording.has_cache |= each->role == Role::Cache;
    if (!in_16_bits.empty()) {
      each->in_bfloat16 = in_16_bits["bfloat16:" + each->name];
      each->in_float16 = in_16_bits["float16:" + each->name];
    }
    recording.passes.back().push_back(std::move(*each));
  }
  return recording;
}

LOVELY_END_DETAIL
