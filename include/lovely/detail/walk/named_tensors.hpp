// The tensors of a module or a nested value, each with its name.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/traits.hpp"
#include "lovely/detail/walk/walk.hpp"

namespace lovely::detail {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

template <class T>
using ModuleMembers = decltype(std::declval<const T&>().named_buffers());
template <class T>
using HeldModuleMembers = decltype(std::declval<const T&>()->named_buffers());
template <class T>
using ItemKey = decltype(std::declval<const T&>().key());

/// An nn::Module or a TorchScript one, or a holder of or pointer to one.
template <class T>
inline constexpr bool kIsModule = kHas<ModuleMembers, T> || kHas<HeldModuleMembers, T>;

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

/// A module gives its parameters, and then its buffers.
template <class T>
NamedTensors named_tensors([[maybe_unused]] const char* function, const T& value) {
  static_assert(kIsModule<T> || shape_of<T>() != Shape::Leaf,
                "expected a module or a container of tensors; see lovely::Members for a struct");
  NamedTensors all;
  if constexpr (kHas<ModuleMembers, T>) {
    const auto add = [&](const auto& items) {
      for (const auto& item : items) {
        if constexpr (kHas<ItemKey, std::decay_t<decltype(item)>>) {
          all.emplace_back(item.key(), item.value());
        } else {
          all.emplace_back(item.name, item.value);
        }
      }
    };
    add(value.named_parameters());
    add(value.named_buffers());
  } else if constexpr (kIsModule<T>) {
    if constexpr (std::is_constructible_v<bool, const T&>) {
      TORCH_CHECK_VALUE(value, "lovely::", function, ": the module must exist, but got null");
    }
    all = named_tensors(function, *value);
  } else {
    for_each_tensor(function, value, [&](const std::string& path, const at::Tensor& t) {
      all.emplace_back(path, t);
    });
  }
  return all;
}

LOVELY_END_DETAIL
