// What a backward node has saved. Only the interface of compiled autograd tells that, and it is
// private. It stands apart from internals.hpp because its header is slow.
#pragma once

#include <ATen/SavedTensorHooks.h>

#include <exception>
#include <memory>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

#pragma push_macro("AT_PER_OPERATOR_HEADERS")
#ifndef AT_PER_OPERATOR_HEADERS
#define AT_PER_OPERATOR_HEADERS
#endif
#if __has_include(<torch/csrc/dynamo/compiled_autograd.h>)
#include <torch/csrc/dynamo/compiled_autograd.h>
#define LOVELY_HAS_COMPILED_AUTOGRAD
#endif
#pragma pop_macro("AT_PER_OPERATOR_HEADERS")

namespace lovely::detail {

/// A shared pointer in some versions, and an intrusive one in others.
using NodePointer = decltype(torch::autograd::Edge::function);
using WeakNode =
    std::conditional_t<std::is_same_v<NodePointer, std::shared_ptr<torch::autograd::Node>>,
                       std::weak_ptr<torch::autograd::Node>,
                       c10::weak_intrusive_ptr<torch::autograd::Node>>;

struct SavedTensors {
  enum class State {
    Read,
    /// A backward pass has freed them.
    Released,
    /// The node does not tell, or not all.
    Unknown,
  };
  State state = State::Unknown;
  std::vector<at::Tensor> tensors = {};
};

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

inline NodePointer pointer_to(const torch::autograd::Node& node) {
  return const_cast<torch::autograd::Node&>(node).getptr();
}

/// Whether Python packs what is saved now, as checkpointing does. To unpack that would run its
/// code.
inline bool are_saved_tensors_packed() {
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
}

#if defined(LOVELY_HAS_COMPILED_AUTOGRAD)
template <class Compiler = torch::dynamo::autograd::AutogradCompilerCall>
Compiler blank_compiler() {
  if constexpr (std::is_default_constructible_v<Compiler>) {
    return Compiler();
  } else {
    return Compiler(decltype(Compiler::default_dyn_type)());
  }
}

/// Never throws. Do not ask the node of a leaf, which would give the leaf and its gradient.
inline SavedTensors saved_tensors_of(const torch::autograd::Node& node) {
  const auto contains = [](std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
  };
  SavedTensors saved;
  if (contains(typeid(node).name(), "PyNode")) return saved;
  auto compiler = blank_compiler();
  try {
    const NodePointer pointer = pointer_to(node);
    torch::dynamo::autograd::CompiledNodeArgs arguments(compiler,
                                                        compiler.node_calls.lookup(pointer));
    pointer->compiled_args(arguments);
    saved.state = SavedTensors::State::Read;
  } catch (const c10::Error& error) {
    // The node of a write to a view gives up its inner node, `fn`.
    if (contains(error.msg(), "a second time") || contains(error.msg(), "(bool)fn"))
      saved.state = SavedTensors::State::Released;
  } catch (const std::exception&) {
    saved.state = SavedTensors::State::Unknown;
  }
  saved.tensors = std::move(compiler.tensor_args.inputs);
  return saved;
}
#else
inline SavedTensors saved_tensors_of(const torch::autograd::Node& /*node*/) { return {}; }
#endif

LOVELY_END_DETAIL

#undef LOVELY_HAS_COMPILED_AUTOGRAD
