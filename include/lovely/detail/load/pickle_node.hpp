// What a pickle describes, as inert data. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"

LOVELY_BEGIN_DETAIL

struct Node {
  enum class Type {
    None,
    Bool,
    Integer,
    Float,
    String,
    Bytes,
    Tuple,
    List,
    Dict,
    /// An integer of over 64 bits.
    HugeInteger,
    /// A class or a function, whose dotted name is `text`.
    Global,
    /// The result of calling `callable`, which we never do.
    Object,
    /// A reference to something outside the pickle, by the id in `arguments`.
    Persistent,
  };

  Type type = Type::None;
  int64_t integer = 0;
  double real = 0;
  std::string_view text = {};
  /// What a tuple or a list holds, or what was appended to an object.
  std::vector<Node*> items = {};
  /// The keys and values of a dict or an object, in turns.
  std::vector<Node*> entries = {};
  const Node* callable = nullptr;
  const Node* arguments = nullptr;
  const Node* keywords = nullptr;
  const Node* state = nullptr;

  bool is(Type wanted) const { return type == wanted; }
  bool is_sequence() const { return is(Type::Tuple) || is(Type::List); }

  /// The name of what made an object; else "".
  std::string_view maker() const {
    return is(Type::Object) && callable->is(Type::Global) ? callable->text : "";
  }

  // Each of these refuses a node of another type.

  const Node& item(size_t index) const {
    if (!is_sequence() || index >= items.size()) damaged("a longer tuple");
    return *items[index];
  }
  const Node& argument(size_t index) const {
    if (arguments == nullptr) damaged("a call");
    return arguments->item(index);
  }
  int64_t as_integer() const {
    if (!is(Type::Integer) && !is(Type::Bool)) damaged("an integer");
    return integer;
  }
  double as_real() const { return is(Type::Float) ? real : static_cast<double>(as_integer()); }
  std::string_view as_text() const {
    if (!is(Type::String) && !is(Type::Global)) damaged("a name");
    return text;
  }
  std::vector<int64_t> as_sizes() const {
    const Node& tuple = maker() == "torch.Size" ? argument(0) : *this;
    if (!tuple.is_sequence() || tuple.items.size() > kMostDimensions)
      damaged("the sizes of at most 128 dimensions");
    std::vector<int64_t> sizes;
    for (const Node* size : tuple.items) sizes.push_back(size->as_integer());
    return sizes;
  }

  /// The value under a string key, or null.
  const Node* find(std::string_view key) const {
    for (size_t i = 0; i < entries.size(); i += 2) {
      if (entries[i]->is(Type::String) && entries[i]->text == key) return entries[i + 1];
    }
    return nullptr;
  }

  [[noreturn]] static void damaged(const char* wanted) {
    refuse("its pickle is damaged: something else stands in the place of " + std::string(wanted));
  }
};

LOVELY_END_DETAIL
