// For tensors that come from Python, without Python's headers or library.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <dlfcn.h>

#include <exception>
#include <optional>
#include <string_view>
#include <typeinfo>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

/// Hides Python's function and dispatch modes, which even asking a subclass for its sizes calls.
class NoPythonModes {
  using Dispatch = c10::impl::TorchDispatchModeTLS;
  using Function = at::impl::PythonTorchFunctionTLS;

 public:
  NoPythonModes() {
    Function::set_disabled_state(at::impl::TorchFunctionDisabledState::ALL_DISABLED);
    if (Dispatch::stack_len() == 0) return;
    dispatch_ = Dispatch::get_state();
    Dispatch::set_state({});
  }

  ~NoPythonModes() {
    Function::set_disabled_state(function_);
    if (dispatch_) Dispatch::set_state(*dispatch_);
  }

  NoPythonModes(const NoPythonModes&) = delete;
  NoPythonModes& operator=(const NoPythonModes&) = delete;

 private:
  at::impl::TorchFunctionDisabledState function_ = Function::get_disabled_state();
  std::optional<Dispatch> dispatch_;
};

/// An exception from a subclass's Python code is also left pending in the interpreter, where it
/// would surface in the caller.
inline void clear_python_error(const std::exception& error) {
  if (std::string_view(typeid(error).name()).find("python_error") == std::string_view::npos) return;
  const auto lock = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Ensure"));
  const auto clear = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "PyErr_Clear"));
  const auto unlock = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "PyGILState_Release"));
  if (lock == nullptr || clear == nullptr || unlock == nullptr) return;
  const int state = lock();
  clear();
  unlock(state);
}

LOVELY_END_DETAIL
