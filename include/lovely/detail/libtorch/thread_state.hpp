// What lovely is doing on this thread.
#pragma once

#include "lovely/detail/config.hpp"

namespace lovely::detail {

/// Keeps our work off LibTorch's pool, which would never answer while a debugger holds the other
/// threads still.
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
