// Finds the tensors of a nested value, and the places where it could not look.
#pragma once

#include <c10/util/Type.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/boxed.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/keys.hpp"
#include "lovely/detail/walk/modules.hpp"
#include "lovely/detail/walk/optimizers.hpp"
#include "lovely/detail/walk/traits.hpp"
#include "lovely/members.hpp"

LOVELY_BEGIN_DETAIL

template <class T>
using HeldOptimizerMembers = OptimizerMembers<Pointee<T>>;
template <class T>
using HeldParameterState = std::enable_if_t<kIsParameterState<Pointee<T>>>;

template <class T>
using HeldMemberList = MemberList<std::remove_cv_t<Pointee<T>>>;

/// A TensorFile knows what else was in its file.
template <class T>
using FileMembers = std::enable_if_t<std::is_same_v<decltype(T::skipped), std::vector<Skipped>>,
                                     decltype(T::metadata)>;

template <class T>
using FloatItems = std::enable_if_t<
    std::is_floating_point_v<std::decay_t<decltype(*std::begin(std::declval<const T&>()))>>>;

class Walker {
 public:
  /// `function` is the public one that errors name.
  explicit Walker(const char* function, bool wants_numbers = false)
      : function_(function), wants_numbers_(wants_numbers) {}

  /// Values that one Walker walks get the same names for the same keys.
  template <class T>
  Contents contents_of(const T& value) {
    contents_.wants_numbers = wants_numbers_;
    if constexpr (kIsModule<T>) {
      add_whole_module(value, "");
    } else {
      add(value, "");
    }
    return std::exchange(contents_, {});
  }

  /// The same for a function that is about the value as a whole, so that a null is a mistake.
  template <class T>
  Contents contents_of_argument(const T& value) {
    static_assert(kIsModule<T> || kHas<OptimizerMembers, T> || kHas<HeldOptimizerMembers, T> ||
                      kHas<PointerItems, T> || shape_of<T>() != Shape::Leaf,
                  "expected a module, an optimizer or a container of tensors; see lovely::Members "
                  "for a struct");
    if constexpr ((kHas<HeldModuleMembers, T> ||
                   kHas<HeldOptimizerMembers, T>)&&std::is_constructible_v<bool, const T&>) {
      TORCH_CHECK_VALUE(value, "lovely::", function_, ": the ",
                        kIsModule<T> ? "module" : "optimizer", " must exist, but got null");
    }
    return contents_of(value);
  }

 private:
  template <class T>
  void add(const T& value, const std::string& path) {
    constexpr Shape kShape = shape_of<T>();
    [[maybe_unused]] size_t index = 0;
    [[maybe_unused]] const auto child = [this, &path](const auto& part, const std::string& key) {
      this->add(part, child_path(path, key));
    };
    if constexpr (kShape == Shape::Tensor) {
      contents_.tensors.push_back({path, at::Tensor(value)});
    } else if constexpr (kShape == Shape::Members) {
      const size_t first = contents_.tensors.size();
      add_listed(value, path);
      if constexpr (kIsModule<T>)
        add_unless_known(first, [&] { add_module(function_, value, path, contents_); });
    } else if constexpr (kIsModule<T>) {
      add_whole_module(value, path);
    } else if constexpr (kShape == Shape::Boxed) {
      add_boxed(function_, value, path, contents_);
    } else if constexpr (kShape == Shape::OrderedDict) {
      for (const auto& item : value) add_entry(value, item.key(), item.value(), index++, path);
    } else if constexpr (kShape == Shape::Example) {
      child(value.data, "data");
      if constexpr (kHas<Target, T>) child(value.target, "target");
    } else if constexpr (kShape == Shape::Tuple) {
      std::apply([&](const auto&... part) { (child(part, std::to_string(index++)), ...); }, value);
    } else if constexpr (kShape == Shape::Optional) {
      if (value.has_value()) add(*value, path);
      contents_.has_plain_leaves |= !value.has_value() && !path.empty();
    } else if constexpr (kShape == Shape::Variant) {
      std::visit([this, &path](const auto& part) { this->add(part, path); }, value);
    } else if constexpr (kShape == Shape::Map) {
      add_map(value, path);
    } else if constexpr (kShape == Shape::Set || kShape == Shape::Sequence ||
                         kHas<PointerItems, T>) {
      for (const auto& item : value) child(item, std::to_string(index++));
    } else {
      add_leaf(value, path);
    }
  }

  template <class T>
  void add_listed(const T& value, const std::string& path) {
    std::apply(
        [&](const auto&... member) {
          (this->add(value.*member.second, child_path(path, member.first)), ...);
        },
        Members<T>::list);
  }

  /// A module can list members that it has not registered.
  template <class T>
  void add_whole_module(const T& value, const std::string& path) {
    [[maybe_unused]] const size_t first = contents_.tensors.size();
    add_module(function_, value, path, contents_);
    if constexpr (kHas<MemberList, T>) {
      add_unless_known(first, [&] { add_listed(value, path); });
    } else if constexpr (kHas<HeldMemberList, T> && std::is_constructible_v<bool, const T&>) {
      if (value) add_unless_known(first, [&] { add_listed(*value, path); });
    }
  }

  /// Of what `add_more` finds, it drops the tensors that were found from `first` on.
  template <class AddMore>
  void add_unless_known(size_t first, AddMore add_more) {
    std::vector<NamedTensor>& tensors = contents_.tensors;
    std::unordered_set<const void*> known;
    for (size_t i = first; i < tensors.size(); ++i)
      known.insert(tensors[i].tensor.getIntrusivePtr().get());
    const auto before = static_cast<ptrdiff_t>(tensors.size());
    add_more();
    const auto is_known = [&](const NamedTensor& found) {
      return found.tensor.defined() && known.count(found.tensor.getIntrusivePtr().get()) > 0;
    };
    tensors.erase(std::remove_if(tensors.begin() + before, tensors.end(), is_known), tensors.end());
  }

  template <class Map>
  void add_map(const Map& map, const std::string& path) {
    if constexpr (kHas<FileMembers, Map>) {
      for (const Skipped& item : map.skipped)
        contents_.unseen.push_back(
            {item.name.empty() ? path : child_path(path, item.name), item.reason});
      contents_.has_plain_leaves |= !map.metadata.empty();
    }
    size_t position = 0;
    for (const auto& [key, item] : map) add_entry(map, key, item, position++, path);
  }

  template <class Map, class Key, class Item>
  void add_entry([[maybe_unused]] const Map& map, const Key& key, const Item& item,
                 [[maybe_unused]] size_t position, const std::string& path) {
    const std::string mark = key_numbers_.mark_for<Key>(path);
    if constexpr (kKeyHasText<Key>) {
      add(item, child_path(path, mark + key_text(key)));
    } else {
      if constexpr (KeyNumbers::kCanNumber<Map, Key>) {
        // A tensor is the same key only as itself, so such keys go by position and are compared.
        if (Walker(function_).contents_of(key).tensors.empty()) {
          const size_t number = key_numbers_.of<Key>(map, path)(&key);
          return add(item, child_path(path, mark + std::to_string(number)));
        }
      }
      const std::string name = child_path(path, mark + std::to_string(position));
      const size_t before = contents_.tensors.size();
      add(key, name + ".key");
      if (contents_.tensors.size() == before)
        contents_.unseen.push_back({name, "its key is known only by its position"});
      add(item, name);
    }
  }

  /// Only pointers to modules and optimizers are followed, since others could lead in a circle.
  template <class T>
  void add_leaf([[maybe_unused]] const T& value, [[maybe_unused]] const std::string& path) {
    if constexpr (kIsPlain<T>) {
      contents_.has_plain_leaves = true;
      if (wants_numbers_) add_numbers(value, path);
    } else if constexpr (kHas<OptimizerMembers, T>) {
      add_optimizer(value, path, contents_);
    } else if constexpr (kIsParameterState<T>) {
      add_parameter_state(value, path, contents_);
    } else if constexpr ((kHas<HeldOptimizerMembers, T> ||
                          kHas<HeldParameterState, T>)&&std::is_constructible_v<bool, const T&>) {
      if (value) add_leaf(*value, path);
    } else {
      add_unseen(contents_, path, c10::demangle(typeid(T).name()));
    }
  }

  template <class T>
  void add_numbers([[maybe_unused]] const T& value, [[maybe_unused]] const std::string& path) {
    if constexpr (std::is_integral_v<T>) {
      contents_.numbers.emplace_back(path, static_cast<int64_t>(value));
    } else if constexpr (std::is_same_v<T, c10::Scalar>) {
      contents_.numbers.emplace_back(path, value);
    } else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, c10::Half> ||
                         std::is_same_v<T, c10::BFloat16>) {
      contents_.numbers.emplace_back(path, static_cast<double>(value));
    } else if constexpr (kHas<FloatItems, T>) {
      size_t index = 0;
      for (const auto& item : value) add_numbers(item, child_path(path, std::to_string(index++)));
    }
  }

  const char* function_;
  bool wants_numbers_;
  Contents contents_;
  KeyNumbers key_numbers_;
};

LOVELY_END_DETAIL
