// Tells a plain value that one side merely lacks from a part of one that differs.
#pragma once

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/contents.hpp"

LOVELY_BEGIN_DETAIL

/// The names of one side, and all the paths that they lie under.
class NameTree {
 public:
  explicit NameTree(const Contents& contents)
      : lists_(contents.empty_lists.begin(), contents.empty_lists.end()) {
    for (const NamedTensor& named : contents.tensors) add(named.name, false);
    for (const NamedValue& named : contents.values) add(named.name, true);
  }

  /// Whether a plain value of the other side is part of one that this side has too: an item past
  /// the end of a list, or inside what is a single value here.
  bool should_have(std::string_view name) const {
    bool is_part = false;
    for_each_step(name, [&](std::string_view parent, std::string_view path, bool is_index) {
      is_part |= (!parent.empty() && values_.count(parent) > 0) ||
                 (is_index && paths_.count(path) == 0 && lists_.count(parent) > 0);
    });
    return is_part;
  }

 private:
  template <class Visit>
  static void for_each_step(std::string_view name, Visit visit) {
    for (size_t start = 0, end = 0; start < name.size(); start = end + 1) {
      end = std::min(name.find('.', start), name.size());
      visit(name.substr(0, start == 0 ? 0 : start - 1), name.substr(0, end),
            name.find_first_not_of("0123456789", start) >= end);
    }
  }

  void add(std::string_view name, bool is_value) {
    if (is_value) values_.insert(name);
    for_each_step(name, [&](std::string_view parent, std::string_view path, bool is_index) {
      paths_.insert(path);
      if (is_value && is_index) lists_.insert(parent);
    });
  }

  std::unordered_set<std::string_view> paths_;
  std::unordered_set<std::string_view> values_;
  /// The paths of sequences that hold plain values, or that hold nothing.
  std::unordered_set<std::string_view> lists_;
};

LOVELY_END_DETAIL
