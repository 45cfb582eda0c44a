// Keeps inspection invisible to the program, and the program's modes out of inspection.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/Exception.h>

#include <optional>
#include <utility>

#include "lovely/detail/compat.hpp"
#include "lovely/detail/cuda/capture.hpp"
#include "lovely/detail/float_environment.hpp"
#include "lovely/detail/python.hpp"
#include "lovely/detail/thread_state.hpp"

LOVELY_BEGIN_DETAIL

/// No warnings, no profiler events, no floating-point traps, no part in a graph capture.
class QuietScope {
 public:
  QuietScope() {
    if (at::hasCallbacks()) profiler_.emplace();  // It would cost a small tensor a tenth more.
  }
  ~QuietScope() { is_inspecting() = was_inspecting_; }
  QuietScope(const QuietScope&) = delete;
  QuietScope& operator=(const QuietScope&) = delete;

 private:
  struct DropWarnings : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  };

  DefaultFloatEnvironment environment_;
  DropWarnings handler_;
  c10::WarningUtils::WarningHandlerGuard warnings_{&handler_};
  std::optional<at::DisableRecordFunctionGuard> profiler_;
  OutsideAnyCapture capture_;
  bool was_inspecting_ = std::exchange(is_inspecting(), true);
};

/// The dispatch state of a fresh thread, less the keys `excluded`.
inline c10::impl::LocalDispatchKeySet fresh_dispatch_keys(c10::DispatchKeySet excluded = {}) {
  c10::impl::PODLocalDispatchKeySet keys{};
  keys.set_excluded(keys.excluded() | excluded);
  return keys;
}

/// Operators go straight to their backend: past autograd, autocast, the JIT tracer, functorch
/// transforms and Python's dispatch modes.
class RawOperatorScope {
  c10::NoGradGuard no_grad_;
  c10::impl::ForceDispatchKeyGuard keys_{
      fresh_dispatch_keys(c10::autograd_dispatch_keyset_with_ADInplaceOrView)};
  NoPythonModes python_;
  [[maybe_unused]] IgnoreNames names_;
};

LOVELY_END_DETAIL
