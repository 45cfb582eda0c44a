// The definitions of TensorFile.
#pragma once

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/load/file_storage.hpp"
#include "lovely/types/tensor_file.hpp"

LOVELY_BEGIN_DETAIL

/// The cause of an error in reading. One of LibTorch's means that it has refused the data.
inline std::string reading_failure(const std::exception& error) {
  const bool is_torch = dynamic_cast<const c10::Error*>(&error) != nullptr;
  const std::string cause = printable(is_torch ? cause_of(error) : error.what(), false);
  return is_torch && cause.find("alloc") == std::string::npos ? "it is damaged: " + cause : cause;
}

template <class Read>
at::Tensor read_or_explain(const std::string& name, const std::string& quoted_path, Read read) {
  try {
    // The tensor must serve every later use, also outside this mode.
    const c10::InferenceMode ordinary(false);
    return unobserved(read);
  } catch (const std::exception& error) {
    LOVELY_ENSURE(false, "lovely::load: cannot read ", quoted_text(name), " of ", quoted_path, ": ",
                  reading_failure(error));
  }
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_LOAD_API const TensorFile::value_type& TensorFile::item_at(size_t index) const {
  Entry& entry = *entries_.at(index);
  if (const detail::ProcessLock lock; entry.item.second.defined()) return entry.item;
  const at::Tensor t = detail::read_or_explain(entry.item.first, path_, [&] {
    const auto* storage = detail::FileStorage::of(entry.stored);
    return storage != nullptr ? storage->keep(entry.stored) : entry.stored;
  });
  const detail::ProcessLock lock;
  if (t.defined() && !entry.item.second.defined()) entry.item.second = t;
  return entry.item;
}

LOVELY_LOAD_API at::Tensor TensorFile::without_reading(size_t index) const {
  const at::Tensor& stored = entries_[index]->stored;
  const auto* storage = detail::unobserved([&] { return detail::FileStorage::of(stored); });
  return storage != nullptr && storage->is_kept() ? item_at(index).second : stored;
}

LOVELY_LOAD_API size_t TensorFile::index_of(const char* function, const std::string& name) const {
  const auto found = places_.find(name);
  if (found != places_.end()) return found->second;
  std::string instead = metadata.count(name) > 0 ? "; it is in the metadata" : "";
  for (const Skipped& item : skipped) {
    if (item.name == name) instead = "; that was skipped as " + item.reason;
  }
  for (const std::string& other : names()) {
    if (instead.empty() && detail::ends_with(other, '.' + name))
      instead = "; there is " + detail::quoted_text(other);
  }
  LOVELY_ENSURE_INDEX(false, "lovely::TensorFile::", function,
                      ": the name must be that of one of the ", size(), " tensors, but got ",
                      detail::quoted_text(name), instead);
}

LOVELY_LOAD_API std::vector<std::string> TensorFile::names() const {
  std::vector<std::string> all;
  all.reserve(size());
  for (const auto& entry : entries_) all.push_back(entry->item.first);
  return all;
}

LOVELY_LOAD_API at::Tensor TensorFile::at(const std::string& name) const {
  return item_at(index_of("at", name)).second;
}

LOVELY_LOAD_API at::Tensor TensorFile::read(const std::string& name) const {
  const at::Tensor t = without_reading(index_of("read", name));
  if (!t.defined()) return {};
  const at::Tensor copy = detail::read_or_explain(name, path_, [&] {
    const auto* storage = detail::FileStorage::of(t);
    return storage != nullptr ? storage->read(t) : at::Tensor();
  });
  return copy.defined() ? copy : t.clone();
}

LOVELY_LOAD_API TensorFile TensorFile::under(const std::string& prefix) const {
  const std::string start = prefix.empty() || prefix.back() == '.' ? prefix : prefix + '.';
  const auto is_under = [&](const std::string& name) {
    return name.compare(0, start.size(), start) == 0;
  };
  std::vector<size_t> indices;
  for (auto place = places_.lower_bound(start); place != places_.end() && is_under(place->first);
       ++place)
    indices.push_back(place->second);
  std::sort(indices.begin(), indices.end());

  TensorFile part;
  part.path_ = path_;
  for (const size_t index : indices)
    part.insert({}, {entries_[index]->item.first.substr(start.size()), entries_[index]->stored});
  for (auto value = metadata.lower_bound(start); value != metadata.end() && is_under(value->first);
       ++value)
    part.metadata.emplace(value->first.substr(start.size()), value->second);
  for (const Skipped& item : skipped) {
    if (is_under(item.name)) part.skipped.push_back({item.name.substr(start.size()), item.reason});
  }
  LOVELY_ENSURE_VALUE(start.empty() || part.size() + part.metadata.size() + part.skipped.size() > 0,
                      "lovely::TensorFile::under: some name must start with the prefix, but got ",
                      detail::quoted_text(start),
                      entries_.empty()
                          ? ""
                          : "; the first name is " + detail::quoted_text(entries_[0]->item.first));
  return part;
}

LOVELY_LOAD_API void TensorFile::insert(const_iterator /*position*/, value_type item) {
  LOVELY_ENSURE_VALUE(places_.emplace(item.first, entries_.size()).second,
                      "lovely::TensorFile::insert: the name must be new, but got ",
                      detail::quoted_text(item.first));
  entries_.push_back(std::make_shared<Entry>(
      Entry{std::move(item.second), {std::move(item.first), at::Tensor()}}));
}

LOVELY_LOAD_API void TensorFile::clear() {
  entries_.clear();
  places_.clear();
}

}  // namespace lovely
