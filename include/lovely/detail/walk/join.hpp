// Joins two values by key. `compare`, `divergence` and `load_into` all do it here, so that they
// agree about what is missing and what is extra.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/name_tree.hpp"
#include "lovely/detail/walk/prefixes.hpp"
#include "lovely/types/skipped.hpp"

LOVELY_BEGIN_DETAIL

/// What the user has said need not match. The fields mean what they do in a Tolerance.
struct Excuses {
  bool ignore_missing = false;
  bool ignore_extra = false;
  std::vector<std::string> ignore = {};
};

/// It points into the two Contents.
struct Join {
  struct TensorPair {
    const NamedTensor* actual;
    const NamedTensor* expected;
  };
  /// Where one is a number, the other may be a tensor of one element.
  struct ValuePair {
    std::string name;
    c10::IValue actual;
    c10::IValue expected;
  };

  /// In the order of `expected`.
  std::vector<TensorPair> tensors;
  std::vector<ValuePair> values;

  // These three stand against any verdict.
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  /// What could not be looked into.
  std::vector<std::string> unchecked;

  /// All that has no pair, but for what is missing or extra.
  std::vector<Skipped> not_compared;
  /// The prefixes of `actual` and of `expected` under which the lone names would match.
  std::optional<PrefixPair> prefixes;
};

/// Whether `names` has this name, or a path that it lies under.
inline bool is_covered(const std::set<std::string>& names, const std::string& name) {
  if (names.empty()) return false;
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    if (names.count(name.substr(0, dot)) > 0) return true;
  }
  return names.count(name) > 0;
}

inline bool is_optimizer_setting(const std::string& name) {
  return name.find("param_groups.") != std::string::npos;
}

class Joiner {
 public:
  Joiner(const Contents& actual, const Contents& expected, const Excuses& excuses)
      : actual_{actual, "actual", "extra", excuses.ignore_extra, join_.extra},
        expected_{expected, "expected", "missing", excuses.ignore_missing, join_.missing},
        ignored_(excuses.ignore.begin(), excuses.ignore.end()) {}

  Join run() && {
    add_unseen(expected_, actual_);
    add_unseen(actual_, expected_);
    pair_up();
    add_lone(expected_, actual_);
    add_lone(actual_, expected_);
    join_.prefixes = differing_prefixes(join_.extra, join_.missing);
    for (Side* side : {&expected_, &actual_}) {
      if (!side->is_excused) continue;
      for (std::string& name : std::exchange(side->lone_names, {}))
        list(std::move(name), side->lone_word + std::string(", and ignored"));
    }
    return std::move(join_);
  }

 private:
  /// One of the two is null.
  struct Item {
    const NamedTensor* tensor;
    const NamedValue* value;
    bool is_paired = false;

    const std::string& name() const { return tensor != nullptr ? tensor->name : value->name; }
  };

  struct Side {
    const Contents& contents;
    const char* word;
    const char* lone_word;
    bool is_excused;
    std::vector<std::string>& lone_names;
    std::vector<Item> items = {};
  };

  void list(std::string name, std::string reason) {
    if (listed_.emplace(name, reason).second)
      join_.not_compared.push_back({std::move(name), std::move(reason)});
  }

  void gather(Side& side) {
    const auto add = [&](Item item) {
      if (is_covered(ignored_, item.name())) return list(item.name(), "ignored");
      side.items.push_back(item);
    };
    for (const NamedTensor& tensor : side.contents.tensors) add({&tensor, nullptr});
    for (const NamedValue& value : side.contents.values) add({nullptr, &value});
  }

  /// Equal names, as a multimap has them, are paired in their order.
  void pair_up() {
    gather(expected_);
    gather(actual_);
    std::unordered_map<std::string_view, std::vector<Item*>> waiting;
    for (auto item = actual_.items.rbegin(); item != actual_.items.rend(); ++item)
      waiting[item->name()].push_back(&*item);
    for (Item& wanted : expected_.items) {
      const auto found = waiting.find(wanted.name());
      if (found == waiting.end() || found->second.empty()) continue;
      Item& given = *found->second.back();
      if (!add_pair(given, wanted)) continue;
      given.is_paired = wanted.is_paired = true;
      found->second.pop_back();
    }
  }

  bool add_pair(const Item& given, const Item& wanted) {
    if (given.tensor != nullptr && wanted.tensor != nullptr) {
      join_.tensors.push_back({given.tensor, wanted.tensor});
      return true;
    }
    const std::optional<c10::IValue> ours = value_of(given, wanted);
    const std::optional<c10::IValue> theirs = value_of(wanted, given);
    if (!ours || !theirs) return false;
    join_.values.push_back({wanted.name(), *ours, *theirs});
    return true;
  }

  /// Python's optimizers count their steps in tensors, and give each parameter as a number.
  std::optional<c10::IValue> value_of(const Item& item, const Item& other) {
    if (item.value != nullptr) return item.value->value;
    const at::Tensor& t = item.tensor->tensor;
    if (!other.value->value.isScalar() || !t.defined()) return std::nullopt;
    if (item.tensor->number) {
      list(item.name(), "a state dict has only the number of a parameter");
      return *item.tensor->number;
    }
    return t.numel() == 1 ? std::optional<c10::IValue>(t) : std::nullopt;
  }

  void add_lone(Side& side, const Side& other) {
    std::unordered_map<const void*, const std::string*> paired;
    for (const Item& item : side.items) {
      if (item.is_paired && item.tensor != nullptr)
        paired.emplace(&impl_of(item.tensor->tensor), &item.name());
    }
    const NameTree other_names(other.contents);
    // A file leaves out undefined tensors, and often all names but one of a tied weight.
    const bool faces_a_file = other.contents.has_file && !side.contents.has_file;
    for (const Item& item : side.items) {
      if (item.is_paired) continue;
      if (item.value != nullptr) {
        add_lone_value(side, *item.value, other_names);
        continue;
      }
      const at::Tensor& t = item.tensor->tensor;
      const auto tie = paired.find(&impl_of(t));
      if (item.tensor->role == NamedTensor::Role::ScriptExtra &&
          !other.contents.has_script_module) {
        list(item.name(), "only the TorchScript module has it");
      } else if (faces_a_file && !t.defined()) {
        list(item.name(), "it is undefined, and not in the file");
      } else if (faces_a_file && tie != paired.end()) {
        list(item.name(), "the file has it only as " + *tie->second);
      } else {
        side.lone_names.push_back(item.name());
      }
    }
  }

  void add_lone_value(Side& side, const NamedValue& lone, const NameTree& other) {
    if (other.should_have(lone.name)) return side.lone_names.push_back(lone.name);
    // In a state dict, such a number stands for a parameter.
    if (is_optimizer_setting(lone.name) && lone.name.find(".params.") != std::string::npos)
      return side.lone_names.push_back(lone.name);
    const bool is_format_note = lone.value.isString() && lone.value.toStringRef() == "pt" &&
                                side.contents.has_file && lone.name == "format";
    if (!is_format_note) list(lone.name, "only " + std::string(side.word) + " has this value");
  }

  /// A leaf is lone if the other side has nothing at its place that could hold a tensor.
  void add_unseen(Side& side, const Side& other) {
    if (side.contents.unseen.empty()) return;
    std::set<std::string> hiding;
    for (const Skipped& leaf : other.contents.unseen) hiding.insert(leaf.name);
    std::set<std::string> taken = hiding;
    for (const NamedTensor& named : other.contents.tensors) taken.insert(named.name);
    const std::set<std::string> opaque(side.contents.opaque.begin(), side.contents.opaque.end());
    for (const Skipped& leaf : side.contents.unseen) {
      const std::string& name = leaf.name;
      list(name, leaf.reason);
      if (is_covered(ignored_, name)) continue;
      const auto below = taken.lower_bound(name + '.');
      const bool is_lone = !name.empty() && hiding.count("") + taken.count(name) == 0 &&
                           !is_covered(hiding, name) &&
                           (below == taken.end() || below->rfind(name + '.', 0) != 0);
      if (is_lone && opaque.count(name) > 0) {
        side.lone_names.push_back(name);
      } else if (!(is_lone && side.is_excused) && unchecked_.insert(name).second) {
        join_.unchecked.push_back(name);
      }
    }
  }

  Join join_;
  Side actual_;
  Side expected_;

  std::set<std::string> ignored_;
  std::set<std::pair<std::string, std::string>> listed_;
  std::unordered_set<std::string> unchecked_;
};

inline Join join_by_key(const Contents& actual, const Contents& expected, const Excuses& excuses) {
  return Joiner(actual, expected, excuses).run();
}

LOVELY_END_DETAIL
