// Turns the leaves that hold no tensor into plain values.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/traits.hpp"

LOVELY_BEGIN_DETAIL

/// Each item of a range of numbers gets a name, which takes far more room than the number.
inline constexpr int64_t kMostNumbersInARange = int64_t{1} << 20;

template <class T>
inline constexpr bool kIsReal =
    std::is_floating_point_v<T> || std::is_same_v<T, c10::Half> || std::is_same_v<T, c10::BFloat16>;

/// `T` is plain, and no range unless it is a string.
template <class T>
c10::IValue plain_value([[maybe_unused]] const T& value) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, c10::Scalar>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return plain_value(static_cast<std::underlying_type_t<T>>(value));
  } else if constexpr (std::is_integral_v<T>) {
    // An IValue has no unsigned integers, so a large one keeps its digits.
    if (std::is_unsigned_v<T> && static_cast<int64_t>(value) < 0) return std::to_string(value);
    return static_cast<int64_t>(value);
  } else if constexpr (kIsReal<T>) {
    return static_cast<double>(value);
  } else if constexpr (kIsInstance<std::complex, T> || kIsInstance<c10::complex, T>) {
    return c10::complex<double>(static_cast<double>(value.real()),
                                static_cast<double>(value.imag()));
  } else if constexpr (std::is_null_pointer_v<T> || std::is_empty_v<T>) {
    return {};
  } else if constexpr (std::is_pointer_v<T>) {
    return value != nullptr ? c10::IValue(std::string(value)) : c10::IValue();
  } else if constexpr (kHas<PathMembers, T>) {
    return value.generic_string();
  } else if constexpr (std::is_array_v<T>) {
    const std::string_view all(value, std::size(value));
    return std::string(all.substr(0, all.find('\0')));
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string(std::string_view(value));
  } else {
    return concat(value);
  }
}

/// A Watch wants only what it can draw: numbers, and the floats of a range.
template <class T>
void add_plain_leaf(const T& value, const std::string& path, Contents& contents) {
  contents.has_plain_leaves = true;
  if (contents.wants == Wants::Tensors || contents.wants == Wants::Modules) return;
  const bool wants_all = contents.wants == Wants::Values;
  if constexpr (kHas<ScalarItems, T> && !std::is_convertible_v<const T&, std::string_view>) {
    if (!wants_all && !std::is_floating_point_v<Element<T>>) return;
    if (std::distance(std::begin(value), std::end(value)) > kMostNumbersInARange) {
      return contents.unseen.push_back(
          {path, concat("it has over ", kMostNumbersInARange, " numbers; make a tensor of them")});
    }
    size_t index = 0;
    for (const Element<T> item : value)
      contents.values.push_back({child_path(path, std::to_string(index++)), plain_value(item)});
    if (index == 0) contents.empty_lists.push_back(path);
  } else if (wants_all || std::is_arithmetic_v<T> || kIsReal<T> || std::is_same_v<T, c10::Scalar>) {
    contents.values.push_back({path, plain_value(value)});
  }
}

LOVELY_END_DETAIL
