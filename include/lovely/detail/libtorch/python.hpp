// For tensors that come from Python, without Python's headers or library.
#pragma once

#include <ATen/core/Tensor.h>
#include <dlfcn.h>

#include <exception>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_python_subclass(const at::Tensor& t) {
  return t.key_set().has(c10::DispatchKey::Python);
}

/// An exception from a subclass's Python code is also left pending in the interpreter, where it
/// would surface in the caller.
inline void clear_python_error(const std::exception& error) {
  if (!is_python_error(error)) return;
  const auto lock = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Ensure"));
  const auto clear = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "PyErr_Clear"));
  const auto unlock = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "PyGILState_Release"));
  if (lock == nullptr || clear == nullptr || unlock == nullptr) return;
  const int state = lock();
  clear();
  unlock(state);
}

LOVELY_END_DETAIL
