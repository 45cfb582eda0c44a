// A tensor's values, as Python prints them.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "lovely/detail/config.hpp"
#include "lovely/options.hpp"

namespace lovely {

/// What Python's `repr` gives for the same dense tensor, character for character.
///
///     lovely::repr(at::arange(3.0) / 100);  // "tensor([0.0000, 0.0100, 0.0200])"
///
/// Other kinds print in Python's style too, and no tensor makes it throw. It reads only the
/// elements that it shows. Throws c10::Error if an option is out of range.
[[nodiscard]] LOVELY_API std::string repr(const at::Tensor& t, const PrintOptions& options = {});

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/repr/repr-inl.hpp"
#endif
