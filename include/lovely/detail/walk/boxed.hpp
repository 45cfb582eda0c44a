// The part of the walker that goes through an IValue, whose structure is known only at run time.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <string>

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// Receives each tensor with its path, such as "layers.0.weight".
using TensorVisitor = std::function<void(const std::string& path, const at::Tensor&)>;
using TensorMapper = std::function<at::Tensor(const at::Tensor&)>;

inline std::string child_path(const std::string& path, const std::string& key) {
  return path.empty() ? key : path + '.' + key;
}

/// `function` is the public one that errors name.
LOVELY_API void visit_boxed(const char* function, const c10::IValue& value, const std::string& path,
                            const TensorVisitor& visit);
LOVELY_API c10::IValue map_boxed(const char* function, const c10::IValue& value,
                                 const TensorMapper& map);

}  // namespace lovely::detail

#if LOVELY_DEFINITIONS
#include "lovely/detail/walk/boxed-inl.hpp"
#endif
