// Finds the tensors of a nested value, and the places where it could not look.
#pragma once

#include <c10/util/Type.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/walk/boxed.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/file_access.hpp"
#include "lovely/detail/walk/keys.hpp"
#include "lovely/detail/walk/modules.hpp"
#include "lovely/detail/walk/optimizers.hpp"
#include "lovely/detail/walk/plain_values.hpp"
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

/// Pairs of a name and a value are as good as a map.
template <class T>
using NamedItems =
    std::enable_if_t<kIsInstance<std::pair, Element<T>> &&
                     std::is_convertible_v<typename Element<T>::first_type, std::string_view>>;

/// The template instance that a class is derived from, such as a std::vector.
template <template <class...> class Template, class... Arguments>
Template<Arguments...>* instance_among_bases(const Template<Arguments...>*);
template <class T>
using MembersBesideItems =
    std::enable_if_t<(sizeof(T) > sizeof(*instance_among_bases(std::declval<const T*>()))),
                     Element<decltype(*instance_among_bases(std::declval<const T*>()))>>;

/// Only a feature that opens each tensor with `inspect`, and holds none, may ask for Unread. See
/// Note [Tensors that are still in a file].
enum class FileTensors { Read, Unread };

class Walker {
 public:
  /// `function` is the public one that errors name.
  explicit Walker(const char* function, Wants wants = Wants::Tensors,
                  FileTensors file_tensors = FileTensors::Read)
      : function_(function), wants_(wants), file_tensors_(file_tensors) {}

  /// Values that one Walker walks get the same names for the same keys.
  template <class T>
  Contents contents_of(const T& value) {
    contents_.wants = wants_;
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
      LOVELY_ENSURE_VALUE(value, "lovely::", function_, ": the ",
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
      if (!value.has_value() && !path.empty()) add_plain_leaf(nullptr, path, contents_);
    } else if constexpr (kShape == Shape::Variant) {
      std::visit([this, &path](const auto& part) { this->add(part, path); }, value);
    } else if constexpr (kShape == Shape::Map) {
      add_map(value, path);
    } else if constexpr (kShape == Shape::Sequence && kHas<NamedItems, T>) {
      for (const auto& item : value) child(item.second, key_text(item.first));
    } else if constexpr (kShape == Shape::Set || kShape == Shape::Sequence ||
                         kHas<PointerItems, T>) {
      for (const auto& item : value) child(item, std::to_string(index++));
      if (index == 0) contents_.empty_lists.push_back(path);
    } else {
      add_leaf(value, path);
    }
    if constexpr ((kShape == Shape::Map || kShape == Shape::Set || kShape == Shape::Sequence) &&
                  !kIsModule<T> && kHas<MembersBesideItems, T>)
      add_unseen(contents_, path, "the own members of " + c10::demangle(typeid(T).name()));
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
      add_file(map, path);
    } else {
      size_t position = 0;
      for (const auto& [key, item] : map) add_entry(map, key, item, position++, path);
    }
  }

  template <class File>
  void add_file(const File& file, const std::string& path) {
    const auto path_of = [&](const std::string& name) {
      return name.empty() ? path : child_path(path, name);
    };
    const auto add_tensor = [&](const std::string& name, const at::Tensor& t) {
      contents_.tensors.push_back({path_of(name), t});
    };
    if (file_tensors_ == FileTensors::Unread) {
      FileAccess::for_each_without_reading(file, add_tensor);
    } else {
      for (const auto& item : file) add_tensor(item.first, item.second);
    }
    for (const Skipped& item : file.skipped)
      contents_.unseen.push_back({path_of(item.name), item.reason});
    for (const auto& item : file.metadata) {
      if (wants_ == Wants::Values)
        add_boxed(function_, item.second, path_of(item.first), contents_);
    }
    contents_.has_plain_leaves |= !file.metadata.empty();
    contents_.has_file = true;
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
      add_plain_leaf(value, path, contents_);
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
  Wants wants_;
  FileTensors file_tensors_;
  Contents contents_;
  KeyNumbers key_numbers_;
};

LOVELY_END_DETAIL
