// Names the keys of maps, so that equal keys get equal names and others do not.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <typeindex>
#include <unordered_map>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/traits.hpp"

LOVELY_BEGIN_DETAIL

template <class Key>
inline constexpr bool kKeyHasText =
    std::is_arithmetic_v<Key> || std::is_enum_v<Key> || std::is_pointer_v<Key> ||
    std::is_convertible_v<const Key&, std::string_view> || std::is_same_v<Key, c10::Device>;
template <class... Parts>
inline constexpr bool kKeyHasText<std::tuple<Parts...>> = (kKeyHasText<std::decay_t<Parts>> && ...);
template <class First, class Second>
inline constexpr bool kKeyHasText<std::pair<First, Second>> =
    kKeyHasText<std::tuple<First, Second>>;

/// A string inside a tuple is quoted, so that its commas cannot pass for the tuple's.
template <class Key>
std::string key_text(const Key& key, [[maybe_unused]] bool is_quoted = false) {
  if constexpr (std::is_convertible_v<const Key&, std::string_view>) {
    return is_quoted ? fmt::format("{:?}", std::string_view(key))
                     : std::string(std::string_view(key));
  } else if constexpr (std::is_enum_v<Key>) {
    return key_text(static_cast<std::underlying_type_t<Key>>(key));
  } else if constexpr (std::is_integral_v<Key>) {
    return std::to_string(key);
  } else if constexpr (std::is_floating_point_v<Key>) {
    const std::string text = fmt::format("{}", key);
    return text == "-0" ? "0" : text;
  } else if constexpr (std::is_same_v<Key, c10::Device>) {
    return key.str();
  } else if constexpr (std::is_pointer_v<Key>) {
    return fmt::format("{:#x}", reinterpret_cast<uintptr_t>(key));
  } else {
    std::string parts;
    std::apply([&](const auto&... part) { ((parts += ", " + key_text(part, true)), ...); }, key);
    return '(' + parts.erase(0, 2) + ')';
  }
}

template <class Map>
using KeyOrder = typename Map::key_compare;
template <class Map>
using KeyHash = typename Map::hasher;

/// Numbers the keys that have no text, in the order in which they are first met at each path. Two
/// values that are walked with the same KeyNumbers get the same number for the same key.
class KeyNumbers {
 public:
  using Numberer = std::function<size_t(const void* key)>;

  /// The map's own order or hash decides which keys are the same.
  template <class Key, class Map>
  Numberer& of([[maybe_unused]] const Map& map, const std::string& path) {
    Numberer& numberer = numberers_[{path, typeid(Key)}];
    if (numberer) return numberer;
    const auto remembering_in = [](auto seen) {
      return [seen](const void* key) mutable {
        return seen.emplace(*static_cast<const Key*>(key), seen.size()).first->second;
      };
    };
    if constexpr (kHas<KeyOrder, Map>) {
      numberer = remembering_in(std::map<Key, size_t, KeyOrder<Map>>(map.key_comp()));
    } else if constexpr (!kHas<KeyHash, Map>) {
      numberer = remembering_in(std::unordered_map<Key, size_t>());  // As an OrderedDict does.
    } else {
      numberer =
          remembering_in(std::unordered_map<Key, size_t, KeyHash<Map>, typename Map::key_equal>(
              map.size(), map.hash_function(), map.key_eq()));
    }
    return numberer;
  }

  template <class Map, class Key>
  static constexpr bool kCanNumber = std::is_copy_constructible_v<Key> &&
                                     (kHas<KeyOrder, Map> || kHas<KeyHash, Map> ||
                                      kIsInstance<torch::OrderedDict, Map>);

  /// What goes before the names of keys that cannot be matched with those met first at this path.
  template <class Key>
  const char* mark_for(const std::string& path) {
    const std::type_index kind = kKeyHasText<Key> ? typeid(void) : typeid(Key);
    return first_kinds_.try_emplace(path, kind).first->second == kind ? "" : "#";
  }

 private:
  std::map<std::string, std::type_index> first_kinds_;
  std::map<std::pair<std::string, std::type_index>, Numberer> numberers_;
};

LOVELY_END_DETAIL
