// Switches TF32 off, which rounds float32 to ten bits in products and convolutions.
#pragma once

#include <ATen/Context.h>

#include <atomic>
#include <functional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/process.hpp"

namespace lovely::detail {

/// Hold a ProcessLock.
struct PrecisionState {
  int users = 0;
  /// What restores the program's settings, last first.
  std::vector<std::function<void()>> undo;
};

LOVELY_SHARED PrecisionState& precision_state() {
  static std::atomic<PrecisionState*> slot{nullptr};
  return made_once(slot);
}

template <class Backend, class Op, class Precision>
void switch_off_each(void (at::Context::*set)(Backend, Op, Precision),
                     Precision (at::Context::*get)(Backend, Op) const) {
  for (const Backend backend : {Backend::CUDA, Backend::MKLDNN}) {
    for (const Op op : {Op::MATMUL, Op::CONV, Op::RNN}) {
      const Precision old = (at::globalContext().*get)(backend, op);
      if (old != Precision::TF32 && old != Precision::BF16) continue;
      (at::globalContext().*set)(backend, op, Precision::IEEE);
      precision_state().undo.emplace_back([=] { (at::globalContext().*set)(backend, op, old); });
    }
  }
}

/// Newer versions also have a setting for each backend and operator.
template <class Context>
auto switch_off_by_operator(int /*preferred*/)
    -> decltype(switch_off_each(&Context::setFloat32Precision, &Context::float32Precision),
                void()) {
  switch_off_each(&Context::setFloat32Precision, &Context::float32Precision);
}

template <class Context>
void switch_off_by_operator(...) {}

/// It acts on the whole process, until the last of these ends.
class FullPrecision {
 public:
  FullPrecision() {
    const ProcessLock lock;
    PrecisionState& state = precision_state();
    if (state.users++ > 0) return;
    at::Context& context = at::globalContext();
    try {
      if (context.allowTF32CuDNN()) {
        context.setAllowTF32CuDNN(false);
        state.undo.emplace_back([] { at::globalContext().setAllowTF32CuDNN(true); });
      }
      if (const auto old = context.float32MatmulPrecision();
          old != at::Float32MatmulPrecision::HIGHEST) {
        context.setFloat32MatmulPrecision("highest");
        const char* name = old == at::Float32MatmulPrecision::HIGH ? "high" : "medium";
        state.undo.emplace_back([name] { at::globalContext().setFloat32MatmulPrecision(name); });
      }
    } catch (const c10::Error&) {
      // These refuse to answer once the program has used the settings for each operator.
    }
    switch_off_by_operator<at::Context>(0);
  }

  ~FullPrecision() {
    const ProcessLock lock;
    PrecisionState& state = precision_state();
    if (--state.users > 0) return;
    for (; !state.undo.empty(); state.undo.pop_back()) state.undo.back()();
  }

  FullPrecision(const FullPrecision&) = delete;
  FullPrecision& operator=(const FullPrecision&) = delete;
};

}  // namespace lovely::detail
