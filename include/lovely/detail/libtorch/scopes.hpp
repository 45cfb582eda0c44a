// Keeps inspection invisible to the program, and the program's modes out of inspection.
// Features do not open these scopes; inspect/inspect.hpp does, in the right order.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/Exception.h>

#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/compat.hpp"
#include "lovely/detail/libtorch/cuda/capture.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/thread_state.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/detail/process.hpp"

LOVELY_BEGIN_DETAIL

/// No warnings, no profiler events, no floating-point traps, no part in a graph capture.
class QuietScope {
 public:
  QuietScope() {
    if (was_inspecting_) {
      // Inside a tracer's hook, the events are still on.
      if (at::isRecordFunctionEnabled()) profiler_.emplace();
      return;
    }
    // LibTorch takes a lock of its own here, which must not be held at a fork either.
    const ProcessLock lock;
    // The guard would add a tenth to the time of a small tensor, so it waits for a need.
    if (at::hasCallbacks()) profiler_.emplace();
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

/// Operators go straight to their backend: past autograd, autocast, the JIT tracer, functorch
/// transforms and Python's dispatch modes.
class RawOperatorScope {
  c10::NoGradGuard no_grad_;
  FreshDispatchKeys keys_{c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  [[maybe_unused]] NoPythonModes python_;
  [[maybe_unused]] IgnoreNames names_;
};

/// grad_fn() rebuilds the node of a view whose base has changed, by replaying the view. With
/// autograd's keys excluded, as they are in inference mode, that would cut the view off for good.
class GraphScope {
  c10::InferenceMode inference_{false};
  FreshDispatchKeys keys_;
  [[maybe_unused]] NoPythonModes python_;
};

LOVELY_END_DETAIL
