// The definitions of what lovely/trace.hpp declares.
#pragma once

#include <c10/util/ScopeExit.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/checks.hpp"
#include "lovely/detail/hook/hook.hpp"
#include "lovely/detail/process.hpp"
#include "lovely/detail/trace/events.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/trace.hpp"

namespace lovely {

LOVELY_API NanTracer::NanTracer(TraceOptions options)
    : NanTracer(std::move(options), std::vector<detail::NamedTensor>()) {}

LOVELY_API NanTracer::NanTracer(TraceOptions options, std::vector<detail::NamedTensor> named)
    : state_(std::make_shared<detail::TraceState>()) {
  detail::check_at_least("NanTracer", "history", options.history, 0);
  state_->options = std::move(options);
  state_->named = std::move(named);
  state_->printing = default_options();
  TORCH_CHECK(!detail::is_tracer_alive().exchange(true),
              "lovely::NanTracer: only one may be alive at a time, but another is");
  auto unless_started = c10::make_scope_exit([] { detail::is_tracer_alive() = false; });
  const auto listener = std::make_shared<detail::NanListener>(state_);
  detail::start_listening("NanTracer", listener);
  state_->listener = listener;
  unless_started.release();
}

LOVELY_API NanTracer::~NanTracer() {
  state_->done = true;
  detail::stop_listening(state_->listener.lock());
  detail::is_tracer_alive() = false;
}

LOVELY_API std::optional<NanFinding> NanTracer::first() const {
  std::shared_ptr<const NanFinding> finding;
  {
    const detail::ProcessLock lock;
    finding = state_->finding;
  }
  return finding ? std::optional(*finding) : std::nullopt;
}

LOVELY_API int64_t NanTracer::unread_outputs() const { return state_->unread_outputs; }

LOVELY_API void NanTracer::check() const {
  const std::optional<NanFinding> finding = first();
  TORCH_CHECK(!finding, "lovely::NanTracer: ", to_string(*finding));
}

LOVELY_API void NanTracer::reset() {
  std::shared_ptr<const NanFinding> finding;  // It is destroyed after the lock is.
  const detail::ProcessLock lock;
  finding.swap(state_->finding);
  // What it missed until now can still be in any tensor.
  if (finding || state_->unread_outputs > 0) state_->has_rested = true;
  state_->unread_outputs = 0;
  state_->history.clear();
  state_->done = false;
}

LOVELY_API NanTracer::Exempt::Exempt() { ++detail::trace_thread().exempt_scopes; }

LOVELY_API NanTracer::Exempt::~Exempt() { --detail::trace_thread().exempt_scopes; }

}  // namespace lovely
