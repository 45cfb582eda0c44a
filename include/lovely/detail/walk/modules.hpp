// Finds the tensors of modules. These are templates, so that only a caller that has a module needs
// the headers of its kind.
#pragma once

#include <ATen/core/jit_type.h>
#include <c10/util/Type.h>

#include <string>
#include <type_traits>
#include <typeinfo>
#include <unordered_set>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/walk/boxed.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/traits.hpp"

LOVELY_BEGIN_DETAIL

/// Adds the tensors that a TorchScript method has in its code, as a frozen module has its weights.
class ConstantFinder {
 public:
  ConstantFinder(const char* function, std::string path, Contents& contents)
      : function_(function), path_(std::move(path)), contents_(contents) {}

  template <class Function>
  void add_function(Function& function) {
    if (!function.isGraphFunction() || !visited_.insert(&function).second) return;
    add_block(*toGraphFunction(function).graph()->block());
  }

 private:
  template <class Block>
  void add_block(Block& block) {
    for (auto* node : block.nodes()) {
      for (const auto& name : node->attributeNames()) add_attribute(*node, name);
      for (auto* inner : node->blocks()) add_block(*inner);
      for (auto* output : node->outputs()) {
        if (auto called = output->type()->template cast<c10::FunctionType>())
          add_function(*called->function());
      }
    }
  }

  template <class Node, class Name>
  void add_attribute(Node& node, const Name& name) {
    using Holds = decltype(node.kindOf(name));
    const Holds kind = node.kindOf(name);
    if (kind == Holds::t) add_constant(node.t(name));
    if (kind == Holds::ts) add_constant(node.ts(name));
    if (kind == Holds::ival) add_constant(node.ival(name));
    if (kind == Holds::g) add_block(*node.g(name)->block());
    if (kind == Holds::gs) {
      for (const auto& graph : node.gs(name)) add_block(*graph->block());
    }
  }

  /// Only constants that hold something are numbered.
  void add_constant(const c10::IValue& value) {
    const size_t before = contents_.tensors.size() + contents_.unseen.size();
    add_boxed(function_, value, child_path(path_, std::to_string(count_)), contents_);
    if (contents_.tensors.size() + contents_.unseen.size() > before) ++count_;
  }

  const char* function_;
  std::string path_;
  Contents& contents_;
  size_t count_ = 0;
  std::unordered_set<const void*> visited_;
};

template <class Item>
using ItemKey = decltype(std::declval<const Item&>().key());

/// Parameters, and then buffers.
template <class Module>
void add_registered(const Module& module, const std::string& path, Contents& contents) {
  const auto add = [&](const auto& items, NamedTensor::Role role) {
    for (const auto& item : items) {
      if constexpr (kHas<ItemKey, std::decay_t<decltype(item)>>) {
        contents.tensors.push_back({child_path(path, item.key()), item.value(), role});
      } else {
        contents.tensors.push_back({child_path(path, item.name), item.value, role});
      }
    }
  };
  add(module.named_parameters(), NamedTensor::Role::Parameter);
  add(module.named_buffers(), NamedTensor::Role::Buffer);
}

template <class Module>
using ChildModules = decltype(std::declval<const Module&>().named_children());

/// The module and all its descendants.
template <class Module>
void add_tree(const Module& module, const std::string& path, Contents& contents) {
  const bool is_embedding = module.name().rfind("torch::nn::Embedding", 0) == 0;
  const auto weak = module.weak_from_this();
  contents.modules.push_back(
      {path, &module, is_embedding, [weak, held = weak.expired() ? &module : nullptr] {
         const auto alive = weak.lock();
         return alive ? alive->is_training() : held == nullptr || held->is_training();
       }});
  for (const auto& child : module.named_children())
    add_tree(*child.value(), child_path(path, child.key()), contents);
}

/// Parameters, buffers, other attributes, and then constants.
template <class Module>
void add_script_module(const char* function, const Module& module, const std::string& path,
                       Contents& contents) {
  const size_t first = contents.tensors.size();
  add_registered(module, path, contents);
  std::unordered_set<std::string> registered;
  for (size_t i = first; i < contents.tensors.size(); ++i)
    registered.insert(contents.tensors[i].name);

  Contents extras;
  if (contents.wants == Wants::Values) extras.wants = Wants::Values;
  for (const auto& item : module.named_attributes()) {
    // Like an nn::Module, it is the same model in either mode.
    if (item.value.isBool() && ends_with('.' + item.name, ".training")) continue;
    if (registered.count(child_path(path, item.name)) > 0 || item.value.isModule()) continue;
    add_boxed(function, item.value, child_path(path, item.name), extras);
  }
  contents.values.insert(contents.values.end(), extras.values.begin(), extras.values.end());
  extras.wants = Wants::Tensors;
  for (const auto& item : module.named_modules()) {
    const std::string owner = item.name.empty() ? path : child_path(path, item.name);
    if (contents.wants == Wants::Modules) {
      const auto type = item.value.type()->name();
      contents.modules.push_back({owner, script_identity(item.value),
                                  type && type->name().rfind("Embedding", 0) == 0,
                                  [own = item.value] { return own.is_training(); }});
    }
    for (const auto& method : item.value.get_methods()) {
      ConstantFinder(function, child_path(owner, method.name() + ".constants"), extras)
          .add_function(method.function());
    }
  }
  for (const NamedTensor& extra : extras.tensors)
    contents.tensors.push_back({extra.name, extra.tensor, NamedTensor::Role::ScriptExtra});
  contents.unseen.insert(contents.unseen.end(), extras.unseen.begin(), extras.unseen.end());
  contents.shared.push_back({path, "a module"});
  contents.has_script_module = true;
}

/// An empty holder or a null pointer adds nothing.
template <class Module>
void add_module([[maybe_unused]] const char* function, const Module& module,
                const std::string& path, Contents& contents) {
  if constexpr (kHas<ScriptMembers, Module>) {
    add_script_module(function, module, path, contents);
  } else if constexpr (kHas<ModuleMembers, Module>) {
    add_registered(module, path, contents);
    if constexpr (kHas<ChildModules, Module>) {
      if (contents.wants == Wants::Modules) add_tree(module, path, contents);
    }
    contents.shared.push_back({path, "a module"});
    if (!contents.has_own_module)
      contents.has_own_module = c10::demangle(typeid(module).name()).rfind("torch::nn::", 0) != 0;
  } else if constexpr (kHas<ErasedModule, Module>) {
    if (!module.is_empty()) add_module(function, *module.ptr(), path, contents);
  } else if constexpr (std::is_constructible_v<bool, const Module&>) {
    if (module) add_module(function, *module, path, contents);
  } else {
    add_module(function, *module, path, contents);
  }
}

LOVELY_END_DETAIL
