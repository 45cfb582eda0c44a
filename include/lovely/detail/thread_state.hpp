// What lovely is doing on this thread.
#pragma once

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// A debugger can hold every other thread still, and LibTorch's pool would then never answer.
LOVELY_SHARED bool& stay_on_one_thread() {
  thread_local bool stay = false;
  return stay;
}

/// True in a QuietScope, whose operators a tracer must ignore.
LOVELY_SHARED bool& is_inspecting() {
  thread_local bool inspecting = false;
  return inspecting;
}

}  // namespace lovely::detail
