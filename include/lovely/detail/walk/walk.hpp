// Visits the tensors of a nested value.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/boxed.hpp"
#include "lovely/detail/walk/traits.hpp"
#include "lovely/members.hpp"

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
  [[maybe_unused]] const auto child = [&](const auto& part, const std::string& key) {
    for_each_tensor(function, part, visit, child_path(path, key));
  };
  if constexpr (kShape == Shape::Tensor) {
    visit(path, at::Tensor(value));
  } else if constexpr (kShape == Shape::Members) {
    std::apply([&](const auto&... member) { (child(value.*member.second, member.first), ...); },
               Members<T>::list);
  } else if constexpr (kShape == Shape::Boxed) {
    visit_boxed(function, value, path, visit);
  } else if constexpr (kShape == Shape::OrderedDict) {
    for (const auto& item : value) child(item.value(), key_text(item.key(), index++));
  } else if constexpr (kShape == Shape::Example) {
    child(value.data, "data");
    if constexpr (kHas<Target, T>) child(value.target, "target");
  } else if constexpr (kShape == Shape::Tuple) {
    std::apply([&](const auto&... part) { (child(part, std::to_string(index++)), ...); }, value);
  } else if constexpr (kShape == Shape::Optional) {
    if (value.has_value()) for_each_tensor(function, *value, visit, path);
  } else if constexpr (kShape == Shape::Variant) {
    std::visit([&](const auto& part) { for_each_tensor(function, part, visit, path); }, value);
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

LOVELY_END_DETAIL
