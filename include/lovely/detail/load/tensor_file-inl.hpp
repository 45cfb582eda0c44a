// The definitions of TensorFile.
#pragma once

#include <string>
#include <utility>

#include "lovely/detail/load/limits.hpp"
#include "lovely/tensor_file.hpp"

namespace lovely {

LOVELY_LOAD_API at::Tensor TensorFile::at(const std::string& name) const {
  const auto found = places_.find(name);
  if (found != places_.end()) return entries_[found->second].second;
  std::string instead = metadata.count(name) > 0 ? "; it is in the metadata" : "";
  for (const Skipped& item : skipped) {
    if (item.name == name) instead = "; that was skipped as " + item.reason;
  }
  for (auto entry = begin(); entry != end() && instead.empty(); ++entry) {
    if (detail::ends_with(entry->first, '.' + name))
      instead = "; there is " + detail::quoted_text(entry->first);
  }
  TORCH_CHECK_INDEX(false, "lovely::TensorFile::at: the name must be that of one of the ", size(),
                    " tensors, but got ", detail::quoted_text(name), instead);
}

LOVELY_LOAD_API TensorFile TensorFile::under(const std::string& prefix) const {
  const std::string start = prefix.empty() || prefix.back() == '.' ? prefix : prefix + '.';
  const auto is_under = [&](const std::string& name) {
    return name.compare(0, start.size(), start) == 0;
  };
  TensorFile part;
  for (const auto& [name, t] : entries_) {
    if (is_under(name)) part.insert(part.end(), {name.substr(start.size()), t});
  }
  for (const auto& [name, value] : metadata) {
    if (is_under(name)) part.metadata.emplace(name.substr(start.size()), value);
  }
  for (const Skipped& item : skipped) {
    if (is_under(item.name)) part.skipped.push_back({item.name.substr(start.size()), item.reason});
  }
  TORCH_CHECK_VALUE(
      start.empty() || part.size() + part.metadata.size() + part.skipped.size() > 0,
      "lovely::TensorFile::under: some name must start with the prefix, but got ",
      detail::quoted_text(start),
      entries_.empty() ? "" : "; the first name is " + detail::quoted_text(entries_[0].first));
  return part;
}

LOVELY_LOAD_API void TensorFile::insert(const_iterator /*position*/, value_type entry) {
  TORCH_CHECK_VALUE(places_.emplace(entry.first, entries_.size()).second,
                    "lovely::TensorFile::insert: the name must be new, but got ",
                    detail::quoted_text(entry.first));
  entries_.push_back(std::move(entry));
}

LOVELY_LOAD_API void TensorFile::clear() {
  entries_.clear();
  places_.clear();
}

}  // namespace lovely
