// The definitions of what lovely/trace.hpp declares.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/checks.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/detail/trace/events.hpp"
#include "lovely/detail/trace/state.hpp"
#include "lovely/trace.hpp"

LOVELY_BEGIN_DETAIL

inline void forget_finding(TraceState& state) {
  // These two are destroyed after the lock is.
  std::shared_ptr<const NanFinding> finding;
  std::optional<Waiting> waiting;
  const TracerLock lock(&state);
  waiting.swap(state.waiting);
  state.is_waiting = false;
  // While it rested, operators have written unseen.
  if (state.done) state.clean.forget_all();
  finding.swap(state.finding);
  // What it missed until now can still be in any tensor.
  if (finding || waiting || state.unread_outputs > 0) state.has_rested = true;
  state.unread_outputs = 0;
  ++state.resets;
  state.done = false;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API NanTracer::NanTracer(TraceOptions options)
    : NanTracer(std::move(options), std::nullopt) {}

LOVELY_API NanTracer::NanTracer(TraceOptions options, std::optional<detail::Contents> model)
    : state_(std::make_shared<detail::TraceState>()) {
  detail::check_at_least("NanTracer", "history", options.history, 0);
  state_->options = std::move(options);
  if (model) {
    state_->model = std::make_shared<detail::Model>(*model);
    state_->named = std::move(model->tensors);
  }
  state_->home_thread = detail::next_node_number().thread;
  state_->printing = default_options();
  detail::note_clean_model(*state_);

  const auto listener = std::make_shared<detail::NanListener>(state_);
  detail::start_listening("NanTracer", listener);
  state_->listener = listener.get();
}

LOVELY_API NanTracer::~NanTracer() {
  // A program that only has a callback never asks for the finding.
  try {
    if (state_->options.on_finding && !state_->done) detail::judge_untaken(*state_);
  } catch (const std::exception& error) {
    LOVELY_WARN("lovely::NanTracer: on_finding must not throw, but it did: ", error.what());
  }
  state_->done = true;
  detail::stop_listening(state_->listener);
}

LOVELY_API std::optional<NanFinding> NanTracer::first() const {
  if (!state_->done) detail::judge_untaken(*state_);
  std::shared_ptr<const NanFinding> finding;
  {
    const detail::TracerLock lock(state_.get());
    finding = state_->finding;
  }
  return finding ? std::optional(*finding) : std::nullopt;
}

LOVELY_API int64_t NanTracer::unread_outputs() const { return state_->unread_outputs; }

LOVELY_API void NanTracer::check() const {
  const std::optional<NanFinding> finding = first();
  LOVELY_ENSURE(!finding, "lovely::NanTracer: ", to_string(*finding));
  if (state_->unread_outputs == 0) return;
  const std::string first_unread = [&] {
    const detail::TracerLock lock(state_.get());
    return state_->first_unread;
  }();
  LOVELY_ENSURE(false, "lovely::NanTracer: it found no NaN, but ", first_unread, ", of ",
                state_->unread_outputs.load(), " in all");
}

LOVELY_API void NanTracer::reset() {
  detail::forget_finding(*state_);
  detail::note_clean_model(*state_);
}

LOVELY_API NanTracer::Exempt::Exempt() { ++detail::run_thread().exempt_scopes; }

LOVELY_API NanTracer::Exempt::~Exempt() { --detail::run_thread().exempt_scopes; }

}  // namespace lovely
