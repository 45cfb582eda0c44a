// Finds the tensors of a nested value, and the places where it could not look.
#pragma once

#include <c10/util/Type.h>

#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>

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

/// A TensorFile knows what else was in its file.
template <class T>
using FileMembers = std::enable_if_t<std::is_same_v<decltype(T::skipped), std::vector<Skipped>>,
                                     decltype(T::metadata)>;

class Walker {
 public:
  /// `function` is the public one that errors name.
  explicit Walker(const char* function) : function_(function) {}

  /// Values that one Walker walks get the same names for the same keys.
  template <class T>
  Contents contents_of(const T& value) {
    if constexpr (kIsModule<T>) {
      add_module(function_, value, "", contents_);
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
      std::apply([&](const auto&... member) { (child(value.*member.second, member.first), ...); },
                 Members<T>::list);
    } else if constexpr (kIsModule<T>) {
      add_module(function_, value, path, contents_);
    } else if constexpr (kShape == Shape::Boxed) {
      add_boxed(function_, value, path, contents_);
    } else if constexpr (kShape == Shape::OrderedDict) {
      for (const auto& item : value) add_entry(item.key(), item.value(), index++, path);
    } else if constexpr (kShape == Shape::Example) {
      child(value.data, "data");
      if constexpr (kHas<Target, T>) child(value.target, "target");
    } else if constexpr (kShape == Shape::Tuple) {
      std::apply([&](const auto&... part) { (child(part, std::to_string(index++)), ...); }, value);
    } else if constexpr (kShape == Shape::Optional) {
      if (value.has_value()) add(*value, path);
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

  template <class Map>
  void add_map(const Map& map, const std::string& path) {
    using Key = typename Map::key_type;
    if constexpr (kHas<FileMembers, Map>) {
      for (const Skipped& item : map.skipped)
        contents_.unseen.push_back(
            {item.name.empty() ? path : child_path(path, item.name), item.reason});
      contents_.has_plain_leaves |= !map.metadata.empty();
    }
    size_t position = 0;
    for (const auto& [key, item] : map) {
      if constexpr (!kKeyHasText<Key> && KeyNumbers::kCanNumber<Map>) {
        // A tensor is the same key only as itself, so such keys go by position and are compared.
        if (Walker(function_).contents_of(key).tensors.empty()) {
          add(item, child_path(path, std::to_string(key_numbers_.of(map, path)(&key))));
          continue;
        }
      }
      add_entry(key, item, position++, path);
    }
  }

  template <class Key, class Item>
  void add_entry(const Key& key, const Item& item, [[maybe_unused]] size_t position,
                 const std::string& path) {
    if constexpr (kKeyHasText<Key>) {
      add(item, child_path(path, key_text(key)));
    } else {
      const std::string name = child_path(path, std::to_string(position));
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

  const char* function_;
  Contents contents_;
  KeyNumbers key_numbers_;
};

LOVELY_END_DETAIL
