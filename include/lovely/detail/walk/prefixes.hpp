// Notices that two sets of names differ by a prefix.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"

LOVELY_BEGIN_DETAIL

struct PrefixPair {
  std::string ours;
  std::string theirs;
  size_t matches = 0;
};

/// "", and then each start of `name` that ends in a dot, up to a few.
inline std::vector<std::string> prefixes_of(const std::string& name) {
  std::vector<std::string> prefixes{""};
  for (size_t dot = name.find('.'); dot != std::string::npos && prefixes.size() <= 4;
       dot = name.find('.', dot + 1))
    prefixes.push_back(name.substr(0, dot + 1));
  return prefixes;
}

/// The prefixes worth trying for `names`: those of its middle name, and of the first few names that
/// end as `other` does. The second kind finds a model among the many names of its optimizer.
inline std::set<std::string> likely_prefixes(const std::vector<std::string>& names,
                                             const std::string& other) {
  std::vector<std::string> found = prefixes_of(names[names.size() / 2]);
  const std::string ending = '.' + other;
  for (const std::string& name : names) {
    if (found.size() < 10 && name.size() > ending.size() && ends_with(name, ending))
      found.push_back(name.substr(0, name.size() - other.size()));
  }
  return {found.begin(), found.end()};
}

/// The prefixes under which most of these unmatched names would match, if that is over half of the
/// shorter list.
inline std::optional<PrefixPair> differing_prefixes(const std::vector<std::string>& ours,
                                                    const std::vector<std::string>& theirs) {
  if (ours.empty() || theirs.empty()) return std::nullopt;
  const std::unordered_set<std::string_view> their_names(theirs.begin(), theirs.end());
  PrefixPair best;
  const std::set<std::string> their_prefixes = likely_prefixes(theirs, ours[ours.size() / 2]);
  for (const std::string& our_prefix : likely_prefixes(ours, theirs[theirs.size() / 2])) {
    for (const std::string& their_prefix : their_prefixes) {
      const auto is_matched = [&](const std::string& name) {
        return name.compare(0, our_prefix.size(), our_prefix) == 0 &&
               their_names.count(their_prefix + name.substr(our_prefix.size())) > 0;
      };
      const auto matches = static_cast<size_t>(std::count_if(ours.begin(), ours.end(), is_matched));
      if (matches > best.matches) best = {our_prefix, their_prefix, matches};
    }
  }
  return 2 * best.matches > std::min(ours.size(), theirs.size()) ? std::optional(best)
                                                                 : std::nullopt;
}

LOVELY_END_DETAIL
