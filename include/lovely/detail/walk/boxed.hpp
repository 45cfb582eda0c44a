// The part of the walker that goes through an IValue, whose structure is known only at run time.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/contents.hpp"

namespace lovely::detail {

using TensorMapper = std::function<at::Tensor(const at::Tensor&)>;

/// `function` is the public one that errors name.
LOVELY_API void add_boxed(const char* function, const c10::IValue& value, const std::string& path,
                          Contents& contents);
LOVELY_API c10::IValue map_boxed(const char* function, const c10::IValue& value,
                                 const TensorMapper& map);

}  // namespace lovely::detail

#if LOVELY_DEFINITIONS
#include "lovely/detail/walk/boxed-inl.hpp"
#endif
