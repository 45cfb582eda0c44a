// Picks and orders the names of a file.
#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <lovely/detail/format/text.hpp>

#include "jobs.hpp"

namespace lovely::command {
namespace {

bool matches_any(const std::string& name, const std::vector<std::string>& patterns) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
    return pattern.find_first_of("*?") == std::string::npos
               ? name.find(pattern) != std::string::npos
               : fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

bool is_naturally_before(const std::string& a, const std::string& b) {
  return strverscmp(a.c_str(), b.c_str()) < 0;
}

TensorFile open_selected(const std::string& path, const Selection& selection, Order order) {
  const TensorFile whole = load(path).under(selection.under);
  const auto is_taken = [&](const std::string& name) {
    return (selection.filters.empty() || matches_any(name, selection.filters)) &&
           !matches_any(name, selection.exclusions);
  };
  std::vector<std::string> names = whole.names();
  if (order == Order::Natural) std::sort(names.begin(), names.end(), is_naturally_before);
  // The copy keeps the path, for messages.
  TensorFile part = whole;
  part.clear();
  part.metadata.clear();
  part.skipped.clear();
  for (const std::string& name : names) {
    if (is_taken(name))
      part.insert(part.end(), {name, detail::FileAccess::without_reading(whole, name)});
  }
  if (selection.only_tensors) return part;
  for (const auto& value : whole.metadata) {
    if (is_taken(value.first)) part.metadata.insert(value);
  }
  for (const Skipped& item : whole.skipped) {
    if (is_taken(item.name)) part.skipped.push_back(item);
  }
  return part;
}

void require_a_match(const TensorFile& file, const std::string& path, const Selection& selection) {
  if (file.size() + file.metadata.size() + file.skipped.size() == 0 &&
      (selection.only_tensors || selection.filters.size() + selection.exclusions.size() > 0))
    throw NoMatch("no name in " + detail::quoted_path(std::filesystem::path(path)) +
                  " passes the filters");
}

}  // namespace lovely::command
