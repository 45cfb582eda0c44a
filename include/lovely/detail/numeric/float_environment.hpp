// Note [Floating-point environment]
// A program may flush denormals to zero (linking with -ffast-math does), change the rounding, or
// trap on NaN. Each thread that computes for us does so in the default environment, and then gets
// its own back, sticky flags included.
#pragma once

#include <cfenv>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

#if defined(__x86_64__)
  // Only the SSE register matters here, and fegetenv would also save the slow x87 state. The flags
  // stay as they are, since a write that changes the register stalls Intel's processors.
  DefaultFloatEnvironment() { __builtin_ia32_ldmxcsr(kDefaultControl | (saved_ & kFlags)); }
  ~DefaultFloatEnvironment() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr unsigned kDefaultControl = 0x1f80;
  static constexpr unsigned kFlags = 0x3f;
  unsigned saved_ = __builtin_ia32_stmxcsr();
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

LOVELY_END_DETAIL
