// What kind of container a type is.
#pragma once

#include <ATen/core/Dict.h>
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "lovely/members.hpp"

// Declared here because their headers pull in most of LibTorch.
namespace torch {
template <typename Key, typename Value>
class OrderedDict;
namespace data {
template <typename Data, typename Target>
struct Example;  // NOLINT(readability-redundant-declaration)
}
}  // namespace torch

namespace lovely::detail {

template <template <class...> class Template, class T>
inline constexpr bool kIsInstance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsInstance<Template, Template<Arguments...>> = true;

template <template <class> class Expression, class T, class = void>
inline constexpr bool kHas = false;
template <template <class> class Expression, class T>
inline constexpr bool kHas<Expression, T, std::void_t<Expression<T>>> = true;

template <class T>
using MemberList = decltype(Members<T>::list);
template <class T>
using Target = decltype(std::declval<T>().target);
template <class T>
using KeyType = typename T::key_type;
template <class T>
using MappedType = typename T::mapped_type;
template <class T>
using Optional =
    decltype(std::declval<T&>().has_value(), *std::declval<T&>(), std::declval<T&>().reset());
template <class T>
using Element = std::decay_t<decltype(*std::begin(std::declval<const T&>()))>;

enum class Shape {
  Leaf,
  Tensor,
  Members,
  /// An IValue, or a List or Dict, which are views of one.
  Boxed,
  OrderedDict,
  Example,
  Tuple,
  Optional,
  Variant,
  Map,
  Set,
  Sequence,
};

template <class T>
constexpr Shape shape_of() {
  if constexpr (kHas<MemberList, T>) {
    return Shape::Members;
  } else if constexpr (std::is_same_v<T, at::Tensor> || std::is_same_v<T, at::TensorBase>) {
    return Shape::Tensor;
  } else if constexpr (std::is_same_v<T, c10::IValue> || kIsInstance<c10::List, T> ||
                       kIsInstance<c10::Dict, T>) {
    return Shape::Boxed;
  } else if constexpr (kIsInstance<torch::OrderedDict, T>) {
    return Shape::OrderedDict;
  } else if constexpr (kIsInstance<torch::data::Example, T>) {
    return Shape::Example;
  } else if constexpr (kIsInstance<std::pair, T> || kIsInstance<std::tuple, T>) {
    return Shape::Tuple;
  } else if constexpr (kIsInstance<std::variant, T>) {
    return Shape::Variant;
  } else if constexpr (kHas<Optional, T>) {
    return Shape::Optional;
  } else if constexpr (kHas<MappedType, T>) {
    return Shape::Map;
  } else if constexpr (kHas<Element, T>) {
    // Strings hold no tensors, and a path is a range of paths without end.
    using Item = Element<T>;
    if (std::is_scalar_v<Item> || std::is_same_v<Item, T>) return Shape::Leaf;
    return kHas<KeyType, T> ? Shape::Set : Shape::Sequence;
  } else {
    return Shape::Leaf;
  }
}

}  // namespace lovely::detail
