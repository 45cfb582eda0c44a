// What kind of container a type is.
#pragma once

#include <ATen/core/Dict.h>
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <complex>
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

template <class T>
using ModuleMembers = decltype(std::declval<const T&>().named_buffers());
template <class T>
using ScriptMembers = decltype(std::declval<const T&>().named_attributes());
template <class T>
using OptimizerMembers =
    decltype(std::declval<const T&>().param_groups(), std::declval<const T&>().state());
template <class T>
using Pointee = std::remove_reference_t<decltype(*std::declval<const T&>())>;
/// This is how an nn::AnyModule gives its module.
template <class T>
using ErasedModule =
    decltype(std::declval<const T&>().is_empty(), std::declval<const T&>().ptr()->named_buffers());
template <class T>
using HeldModuleMembers = decltype(std::declval<const T&>()->named_buffers());

/// An nn::Module or a TorchScript one, or a holder of or pointer to one.
template <class T>
inline constexpr bool kIsModule =
    kHas<ModuleMembers, T> || kHas<HeldModuleMembers, T> || kHas<ErasedModule, T>;

template <class T>
using PointerItems = std::enable_if_t<std::is_pointer_v<Element<T>>>;
template <class T>
using ScalarItems =
    std::enable_if_t<std::is_arithmetic_v<Element<T>> || std::is_enum_v<Element<T>>>;
template <class T>
using PathMembers = decltype(std::declval<const T&>().generic_string());

/// A leaf that surely holds no tensor.
template <class T>
inline constexpr bool kIsPlain =
    std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_empty_v<T> ||
    std::is_null_pointer_v<T> || std::is_same_v<T, const char*> || std::is_same_v<T, char*> ||
    kHas<ScalarItems, T> || kHas<PathMembers, T> || kIsInstance<std::complex, T> ||
    kIsInstance<c10::complex, T> || std::is_same_v<T, c10::Scalar> ||
    std::is_same_v<T, c10::Half> || std::is_same_v<T, c10::BFloat16> ||
    std::is_same_v<T, c10::Device> || std::is_same_v<T, c10::TensorOptions>;

}  // namespace lovely::detail
