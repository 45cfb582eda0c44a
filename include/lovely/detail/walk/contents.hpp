// What the walker finds in a value.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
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
};

struct Contents {
  /// Undefined ones too.
  std::vector<NamedTensor> tensors;
  /// The leaves that could hide tensors.
  std::vector<Skipped> unseen;
  /// The names of those among them that are whole values of an unknown type.
  std::vector<std::string> opaque;
  /// There are numbers, strings or the like.
  bool has_plain_leaves = false;
  bool has_script_module = false;
  /// The numbers among them by their paths, if those are wanted.
  bool wants_numbers = false;
  std::vector<std::pair<std::string, c10::Scalar>> numbers;

  bool is_empty() const { return tensors.empty() && unseen.empty() && !has_plain_leaves; }
};

inline std::string child_path(const std::string& path, const std::string& key) {
  return path.empty() ? key : path + '.' + key;
}

inline void add_unseen(Contents& contents, const std::string& path, const std::string& type) {
  contents.unseen.push_back({path, "cannot look into " + type});
  contents.opaque.push_back(path);
}

}  // namespace lovely::detail
