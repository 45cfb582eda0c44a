// What the walker finds in a value.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lovely/types/skipped.hpp"

namespace lovely::detail {

struct NamedTensor {
  enum class Role {
    Plain,
    Parameter,
    Buffer,
    /// An attribute, constant or packed weight of a TorchScript module, which a state dict may
    /// lack.
    ScriptExtra,
    OptimizerState,
  };

  /// A dotted path, such as "layers.0.weight".
  std::string name;
  at::Tensor tensor;
  Role role = Role::Plain;
  /// Of an optimizer's parameter: what stands in its place in Python's state dict.
  std::optional<int64_t> number = std::nullopt;
};

/// None, a bool, an integer, a float, a complex number or a string.
struct NamedValue {
  std::string name;
  c10::IValue value;
};

struct NamedModule {
  std::string path;
  /// The same for two names of one module.
  const void* identity;
  bool is_embedding;
  /// Asks the module. One that is gone says yes.
  std::function<bool()> is_training;
};

/// What a walk collects beside the tensors.
enum class Wants { Tensors, Numbers, Values, Modules };

struct Contents {
  /// Undefined ones too.
  std::vector<NamedTensor> tensors;
  /// The leaves that could hide tensors.
  std::vector<Skipped> unseen;
  /// The names of those among them that are whole values of an unknown type.
  std::vector<std::string> opaque;
  /// The modules, optimizers and packed weights, which a copy of the value would share.
  std::vector<Skipped> shared;
  Wants wants = Wants::Tensors;
  /// The plain leaves that are wanted.
  std::vector<NamedValue> values;
  /// If they are wanted, each module before its children.
  std::vector<NamedModule> modules;
  /// With the plain leaves, the paths of the sequences that have no item.
  std::vector<std::string> empty_lists;
  /// There are numbers, strings or the like, wanted or not.
  bool has_plain_leaves = false;
  /// There is a module of the program's own, which may not have registered its tensors.
  bool has_own_module = false;
  bool has_script_module = false;
  bool has_file = false;
  /// It stands for a model that was not given.
  bool is_unknown = false;

  bool is_empty() const {
    return tensors.empty() && unseen.empty() && !has_plain_leaves && !has_own_module;
  }
};

inline Contents unknown_model() {
  Contents contents;
  contents.is_unknown = true;
  return contents;
}

inline std::string child_path(const std::string& path, const std::string& key) {
  return path.empty() ? key : path + '.' + key;
}

inline void add_unseen(Contents& contents, const std::string& path, const std::string& type) {
  contents.unseen.push_back({path, "cannot look into " + type});
  contents.opaque.push_back(path);
}

}  // namespace lovely::detail
