// Copies a nested value, with new tensors in place of its own.
#pragma once

#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/boxed.hpp"
#include "lovely/detail/walk/traits.hpp"
#include "lovely/members.hpp"

LOVELY_BEGIN_DETAIL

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
      std::apply([&](const auto&... member) { (replace(copy.*member.second), ...); },
                 Members<T>::list);
    } else if constexpr (kShape == Shape::OrderedDict) {
      for (auto& item : copy) replace(item.value());
    } else if constexpr (kShape == Shape::Example) {
      replace(copy.data);
      if constexpr (kHas<Target, T>) replace(copy.target);
    } else if constexpr (kShape == Shape::Optional) {
      if (value.has_value()) copy.emplace((*this)(*value));
    } else if constexpr (kShape == Shape::Variant) {
      std::visit([this](auto& held) { this->replace(held); }, copy);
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
