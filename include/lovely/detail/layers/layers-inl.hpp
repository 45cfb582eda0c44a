// The definitions of what lovely/layers.hpp declares.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/layers/events.hpp"
#include "lovely/detail/layers/rows.hpp"
#include "lovely/detail/layers/state.hpp"
#include "lovely/detail/locks.hpp"
#include "lovely/layers.hpp"

LOVELY_BEGIN_DETAIL

inline std::string problem_of(const LayerReport& report, const Model& model) {
  if (report.rows.empty() && !report.failure)
    return "no operator has run since the tracer was made or reset";
  if (model.is_unknown()) return "";
  if (model.tensors().empty())
    return "the model has no tensor that lovely can find, so no row has a module; register its "
           "parameters and submodules, or list them in lovely::Members";
  return report.pass == 0 && !report.failure ? "no operator has combined a tensor of the model "
                                               "with an input; is it the model that ran?"
                                             : "";
}

/// A Watch needs no lines, and starts the next step.
inline LayerReport layer_report(LayerState& state, bool is_for_watch) {
  LayerReport report;
  std::vector<LayerCall> calls;
  std::optional<DraftFailure> draft;
  {
    const TracerLock lock(&state);
    for (const Passes::Pass& pass : state.passes.latest()) {
      for (const auto& call : pass.calls) calls.push_back(*call);
      report.pass = pass.number;
      report.omitted_operators += pass.omitted;
    }
    draft = state.failure;
    if (is_for_watch) state.forget();
  }
  // If the first call of a pass has thrown, the rows are those of the pass before.
  if (draft && draft->call->phase == Phase::Forward &&
      state.model->place_of(*draft->call).starts_pass)
    calls.clear();
  if (report.pass == 0) {
    for (LayerCall& call : calls) call.place.pass = 0;
  }
  fetch_readings(calls);
  report.rows = RowBuilder(state, std::move(calls), !is_for_watch).rows();
  report.has_gradients =
      std::any_of(report.rows.begin(), report.rows.end(),
                  [](const LayerReport::Row& row) { return row.grad.has_value(); });
  if (draft && !is_for_watch) {
    LayerReport::Failure& failure = report.failure.emplace(std::move(draft->failure));
    failure.site = site_of(*draft->call, state.model.get());
    for (size_t i = 0; i < failure.changes.size(); ++i)
      failure.changes[i].site = site_of(*draft->writers[i], state.model.get());
  }
  report.problem = problem_of(report, *state.model);
  report.not_walked = state.not_walked;
  report.fold = state.options.fold;
  report.options = state.printing;
  return report;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API LayerTracer::LayerTracer(LayerOptions options, const detail::Contents& model)
    : state_(std::make_shared<detail::LayerState>(options, model)) {
  state_->printing = detail::report_options("LayerTracer", default_options());
  const auto listener = std::make_shared<detail::LayerListener>(state_);
  detail::start_listening("LayerTracer", listener);
  state_->listener = listener.get();
}

LOVELY_API LayerTracer::~LayerTracer() { detail::stop_listening(state_->listener); }

LOVELY_API LayerReport LayerTracer::report() const { return detail::layer_report(*state_, false); }

LOVELY_API void LayerTracer::reset() {
  const detail::TracerLock lock(state_.get());
  state_->forget();
}

LOVELY_API LayerReport LayerTracer::take_step(std::optional<int64_t> unit_dim) const {
  {
    const detail::TracerLock lock(state_.get());
    state_->unit_dim = unit_dim;
    state_->is_watched = true;
  }
  return detail::layer_report(*state_, true);
}

}  // namespace lovely
