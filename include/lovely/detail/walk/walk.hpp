// The one walker over nested values: it visits their tensors, or copies them with new ones.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/walk/boxed.hpp"
#include "lovely/detail/walk/traits.hpp"

LOVELY_BEGIN_DETAIL

/// A key's part of a path. One that has no text goes by its position.
template <class Key>
std::string key_text([[maybe_unused]] const Key& key, [[maybe_unused]] size_t position) {
  if constexpr (std::is_convertible_v<const Key&, std::string_view>) {
    return std::string(std::string_view(key));
  } else if constexpr (std::is_integral_v<Key>) {
    return std::to_string(key);
  } else {
    return std::to_string(position);
  }
}

/// Visits each tensor in `value`, undefined ones too. `function` is the one that errors name.
template <class T>
void for_each_tensor(const char* function, const T& value, const TensorVisitor& visit,
                     const std::string& path = "") {
  constexpr Shape kShape = shape_of<T>();
  [[maybe_unused]] size_t index = 0;
  [[maybe_unused]] const auto child = [&](const auto& it, const std::string& key) {
    for_each_tensor(function, it, visit, child_path(path, key));
  };
  if constexpr (kShape == Shape::Tensor) {
    visit(path, at::Tensor(value));
  } else if constexpr (kShape == Shape::Members) {
    std::apply([&](const auto&... it) { (child(value.*it.second, it.first), ...); },
               Members<T>::list);
  } else if constexpr (kShape == Shape::Boxed) {
    visit_boxed(function, value, path, visit);
  } else if constexpr (kShape == Shape::OrderedDict) {
    for (const auto& item : value) child(item.value(), key_text(item.key(), index++));
  } else if constexpr (kShape == Shape::Example) {
    child(value.data, "data");
    if constexpr (kHas<Target, T>) child(value.target, "target");
  } else if constexpr (kShape == Shape::Tuple) {
    std::apply([&](const auto&... it) { (child(it, std::to_string(index++)), ...); }, value);
  } else if constexpr (kShape == Shape::Optional) {
    if (value.has_value()) for_each_tensor(function, *value, visit, path);
  } else if constexpr (kShape == Shape::Variant) {
    std::visit([&](const auto& it) { for_each_tensor(function, it, visit, path); }, value);
  } else if constexpr (kShape == Shape::Map) {
    for (const auto& [key, item] : value) {
      const std::string name = key_text(key, index++);
      if constexpr (shape_of<KeyType<T>>() != Shape::Leaf) child(key, name + ".key");
      child(item, name);
    }
  } else if constexpr (kShape == Shape::Set || kShape == Shape::Sequence) {
    for (const auto& item : value) child(item, std::to_string(index++));
  }
}

/// Makes a copy that shares no container with the original, and has `map(t)` for each tensor.
class Copier {
 public:
  Copier(const char* function, TensorMapper map) : function_(function), map_(std::move(map)) {}

  template <class T>
  T operator()(const T& value) const {
    constexpr Shape kShape = shape_of<T>();
    if constexpr (kShape == Shape::Leaf) {
      return value;
    } else if constexpr (kShape == Shape::Tensor) {
      return map_(at::Tensor(value));
    } else if constexpr (std::is_same_v<T, c10::IValue>) {
      return map_boxed(function_, value, map_);
    } else if constexpr (kShape == Shape::Boxed) {
      return map_boxed(function_, value, map_).template to<T>();
    } else if constexpr (kShape == Shape::Tuple) {
      return copy_tuple(value, std::make_index_sequence<std::tuple_size_v<T>>());
    } else {
      T copy = value;  // Keeps comparators, allocators and unlisted members.
      replace_items(value, copy);
      return copy;
    }
  }

 private:
  template <class T, size_t... kIndex>
  T copy_tuple([[maybe_unused]] const T& value, std::index_sequence<kIndex...> /*all*/) const {
    static_assert((!std::is_reference_v<std::tuple_element_t<kIndex, T>> && ...),
                  "a tuple of references cannot own copies: use std::make_tuple, not std::tie");
    return T{(*this)(std::get<kIndex>(value))...};
  }

  template <class T>
  void replace(T& item) const {
    if constexpr (std::is_array_v<T>) {
      for (auto& element : item) replace(element);
    } else if constexpr (shape_of<T>() != Shape::Leaf) {
      item = (*this)(item);
    }
  }

  template <class T>
  void replace_items([[maybe_unused]] const T& value, T& copy) const {
    constexpr Shape kShape = shape_of<T>();
    if constexpr (kShape == Shape::Members) {
      std::apply([&](const auto&... it) { (replace(copy.*it.second), ...); }, Members<T>::list);
    } else if constexpr (kShape == Shape::OrderedDict) {
      for (auto& item : copy) replace(item.value());
    } else if constexpr (kShape == Shape::Example) {
      replace(copy.data);
      if constexpr (kHas<Target, T>) replace(copy.target);
    } else if constexpr (kShape == Shape::Optional) {
      if (value.has_value()) copy.emplace((*this)(*value));
    } else if constexpr (kShape == Shape::Variant) {
      std::visit([this](auto& it) { this->replace(it); }, copy);
    } else if constexpr (kShape == Shape::Map || kShape == Shape::Set) {
      copy.clear();
      for (const auto& item : value) copy.insert(copy.end(), (*this)(item));
    } else {
      static_assert(
          !std::is_const_v<std::remove_reference_t<decltype(*copy.begin())>> && owns_items<T>(),
          "a view such as TensorList or span cannot own copies: pass a std::vector");
      for (auto& item : copy) replace(item);
    }
  }

  /// The copy of a view would write through to the original's items.
  template <class T>
  static constexpr bool owns_items() {
    return std::is_const_v<std::remove_reference_t<decltype(*std::declval<const T&>().begin())>>;
  }

  const char* function_;
  TensorMapper map_;
};

LOVELY_END_DETAIL
