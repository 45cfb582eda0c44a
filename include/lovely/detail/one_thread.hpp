// A debugger can hold every other thread still, and LibTorch's pool would then never answer.
#pragma once

#include "lovely/detail/config.hpp"

namespace lovely::detail {

LOVELY_SHARED bool& stay_on_one_thread() {
  thread_local bool stay = false;
  return stay;
}

}  // namespace lovely::detail
