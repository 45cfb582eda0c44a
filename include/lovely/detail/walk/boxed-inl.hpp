// The definitions of what lovely/detail/walk/boxed.hpp declares.
#pragma once

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>
#include <ATen/core/jit_type.h>

#include <algorithm>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"
#include "lovely/detail/walk/boxed.hpp"

LOVELY_BEGIN_DETAIL

class BoxedWalker {
 public:
  explicit BoxedWalker(const char* function) : function_(function) {}

  void add(const c10::IValue& value, const std::string& path, Contents& contents) {
    if (value.isTensor()) return contents.tensors.push_back({path, value.toTensor()});
    if (value.isCustomClass()) return add_custom(value, path, contents);
    if (!enter(value)) return add_leaf(value, path, contents);
    const auto child = [&](const c10::IValue& item, const std::string& key) {
      add(item, child_path(path, key), contents);
    };
    size_t index = 0;
    if (value.isGenericDict()) {
      for (const auto& entry : value.toGenericDict()) {
        const c10::IValue& key = entry.key();
        if (key.isTensor()) child(key, std::to_string(index) + ".key");
        child(entry.value(), key.isString()   ? key.toStringRef()
                             : key.isTensor() ? std::to_string(index)
                                              : concat(key));
        ++index;
      }
    } else if (value.isObject()) {
      const c10::ivalue::Object& object = value.toObjectRef();
      for (const c10::IValue& slot : object.slots())
        child(slot, object.type()->getAttributeName(index++));
      // Reading code takes TorchScript's headers, which only a caller with a jit::Module has.
      if (object.type()->is_module() && !object.type()->methods().empty()) {
        add_unseen(contents, path, "the code of a module inside an IValue");
      }
    } else {
      for (const c10::IValue& item : elements(value)) child(item, std::to_string(index++));
      if (index == 0) contents.empty_lists.push_back(path);
    }
    ancestors_.pop_back();
  }

  c10::IValue map(const c10::IValue& value, const TensorMapper& mapper) {
    if (value.isTensor()) return mapper(value.toTensor());
    if (!enter(value)) return value;
    c10::IValue copy = map_container(value, mapper);
    ancestors_.pop_back();
    return copy;
  }

 private:
  static constexpr size_t kDeepest = 256;

  static c10::ArrayRef<c10::IValue> elements(const c10::IValue& value) {
    return value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
  }

  static void add_leaf(const c10::IValue& value, const std::string& path, Contents& contents) {
    if (value.isEnum()) return add_leaf(value.toEnumHolder()->value(), path, contents);
    if (value.isDevice()) return add_leaf(value.toDevice().str(), path, contents);
    if (!value.isScalar() && !value.isString() && !value.isNone())
      return add_unseen(contents, path, value.tagKind());
    contents.has_plain_leaves |= !value.isNone();
    if (contents.wants == Wants::Values || (contents.wants == Wants::Numbers && value.isScalar()))
      contents.values.push_back({path, value});
  }

  /// LibTorch's own C++ classes hold packed weights, and hand them out. Another class's methods
  /// could do anything, so they are not called.
  void add_custom(const c10::IValue& value, const std::string& path, Contents& contents) {
    const auto type = value.toObjectRef().type();
    const std::string name = type->name() ? type->name()->qualifiedName() : "a custom class";
    const auto is_in = [&](const char* space) {
      return name.rfind(concat("__torch__.torch.classes.", space, '.'), 0) == 0;
    };
    torch::jit::Function* unpack = type->findMethod("unpack");
    if (unpack == nullptr) unpack = type->findMethod("__getstate__");
    if (unpack == nullptr || !(is_in("quantized") || is_in("rnn") || is_in("sparse") ||
                               is_in("mkldnn") || is_in("xnnpack"))) {
      return add_unseen(contents, path, name);
    }
    c10::IValue weights;
    try {
      weights = unobserved([&] { return (*unpack)({value}); });
    } catch (const std::exception& error) {
      return add_unseen(contents, path, name + ": " + cause_of(error));
    }
    contents.shared.push_back({path, "a packed weight"});
    add(weights, path, contents);
  }

  /// Steps into a container, and returns false for anything else.
  bool enter(const c10::IValue& value) {
    if (!value.isList() && !value.isTuple() && !value.isGenericDict() && !value.isObject())
      return false;
    const auto is_value = [&](const c10::IValue* ancestor) {
      return ancestor->isSameIdentity(value);
    };
    LOVELY_ENSURE_VALUE(std::none_of(ancestors_.begin(), ancestors_.end(), is_value),
                        "lovely::", function_, ": a value must not contain itself, but a ",
                        value.tagKind(), " does");
    LOVELY_ENSURE_VALUE(ancestors_.size() < kDeepest, "lovely::", function_,
                        ": an IValue must nest at most ", kDeepest, " levels deep, but a ",
                        value.tagKind(), " is at level ", kDeepest + 1);
    ancestors_.push_back(&value);
    return true;
  }

  c10::IValue map_container(const c10::IValue& value, const TensorMapper& mapper) {
    if (value.isGenericDict()) {
      const auto dict = value.toGenericDict();
      c10::Dict<c10::IValue, c10::IValue> copy(dict.keyType(), dict.valueType());
      for (const auto& entry : dict)
        copy.insert(map(entry.key(), mapper), map(entry.value(), mapper));
      return copy;
    }
    if (value.isObject()) {
      auto copy = value.toObjectRef().copy();
      for (size_t i = 0; i < copy->slots().size(); ++i)
        copy->setSlot(i, map(copy->getSlot(i), mapper));
      return copy;
    }
    std::vector<c10::IValue> items;
    for (const c10::IValue& item : elements(value)) items.push_back(map(item, mapper));
    if (value.isTuple()) {
      const auto type = value.toTupleRef().type<c10::TupleType>();
      return type->schema() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                            : c10::ivalue::Tuple::create(std::move(items));
    }
    c10::List<c10::IValue> copy(value.toList().elementType());
    for (c10::IValue& item : items) copy.push_back(std::move(item));
    return copy;
  }

  const char* function_;
  std::vector<const c10::IValue*> ancestors_;
};

LOVELY_END_DETAIL

namespace lovely::detail {

LOVELY_API void add_boxed(const char* function, const c10::IValue& value, const std::string& path,
                          Contents& contents) {
  BoxedWalker(function).add(value, path, contents);
}

LOVELY_API c10::IValue map_boxed(const char* function, const c10::IValue& value,
                                 const TensorMapper& map) {
  return BoxedWalker(function).map(value, map);
}

}  // namespace lovely::detail
