// The definitions of what lovely/audit.hpp declares.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/audit.hpp"
#include "lovely/detail/audit/listener.hpp"
#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/checks.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/locks.hpp"

LOVELY_BEGIN_DETAIL

/// With the findings that later steps could still take back. Hold a TracerLock.
inline AuditNotes notes_so_far(const AuditState& state) {
  AuditNotes notes = state.notes;
  AuditedParameters parameters = state.parameters;
  if (state.backward_passes > 0 && !state.is_resting) parameters.find_cuts(state.graph);
  parameters.add_verdicts(notes);
  // The last pass with a graph may be one whose backward pass is yet to come.
  const auto is_open = [&](const ForwardCall& call) {
    return call.call->builds_graph && (parameters.steps() == 0 || state.is_resting ||
                                       state.passes_with_graph < state.passes_at_backward + 2);
  };
  state.graph.for_each_habit(state.graph.size(), [&](const ForwardCall& call, bool is_training) {
    if (!is_training && !is_open(call)) notes.add(evaluation_note(call));
  });
  if (state.backward_passes == 0 && state.passes_with_graph > 1)
    notes.add({Mistake::StepWithoutBackward, state.latest_with_graph,
               "the passes record graphs, but no backward pass has run",
               "Call backward() on the loss before step()."});
  return notes;
}

inline std::vector<Skipped> unchecked_in(const AuditState& state) {
  std::vector<Skipped> unchecked = state.not_walked;
  const int64_t rounds = state.parameters.rounds();
  if (state.model->tensors().empty()) {
    unchecked.push_back({"everything", "the model has no tensor that lovely can find"});
  } else if (!state.parameters.has_optimizer()) {
    unchecked.push_back({"the steps", "the optimizer has no tensor"});
  } else if (state.passes_with_graph == 0) {
    unchecked.push_back({"everything", "the model has not run with gradients"});
  } else if (state.backward_passes == 0) {
    unchecked.push_back({"the loss, the gradients and the steps", "no backward pass has run"});
  } else if (rounds == 0) {
    unchecked.push_back({"the steps and the model's mode",
                         state.parameters.steps() == 0 ? "no step has run"
                                                       : "one of the optimizers has made no step"});
  } else if (rounds == 1) {
    unchecked.push_back({"gradients and graphs that carry over", "that takes a second step"});
  }
  return unchecked;
}

inline bool is_excused(const AuditNote& note, const AuditFinding& finding,
                       const AuditOptions& options) {
  const auto is_named = [&](const std::string& path) {
    return std::any_of(options.excused_scopes.begin(), options.excused_scopes.end(),
                       [&](const std::string& scope) {
                         return !scope.empty() && AuditState::is_under(path, scope);
                       });
  };
  return std::count(options.excused_kinds.begin(), options.excused_kinds.end(), note.kind) > 0 ||
         (note.call && note.call->scope && is_named(note.call->scope->path)) ||
         (note.names.empty() ? is_named(finding.site.module)
                             : std::all_of(note.names.begin(), note.names.end(), is_named));
}

/// The findings about the model as a whole are said once, and the others once for each line.
inline bool is_same_finding(const AuditFinding& a, const AuditFinding& b) {
  const bool has_one_cause =
      a.kind == Mistake::NotInOptimizer || a.kind == Mistake::TrainsInEvalMode ||
      a.kind == Mistake::EvaluatesInTrainingMode || a.kind == Mistake::GraphKept;
  const bool is_same_place =
      a.site.line > 0 ? std::tie(a.site.file, a.site.line) == std::tie(b.site.file, b.site.line)
                      : a.site.offset == b.site.offset;
  return a.kind == b.kind && (has_one_cause || is_same_place);
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API Audit::Audit(const AuditOptions& options, const detail::Contents& models,
                        const detail::Contents& optimizers)
    : state_(std::make_shared<detail::AuditState>(options, models, optimizers)) {
  detail::check_at_least("Audit", "steps", options.steps.value_or(2), 2);
  state_->printing = detail::report_options("Audit", default_options());
  const auto listener = std::make_shared<detail::AuditListener>(state_);
  detail::start_listening("Audit", listener);
  state_->listener = listener.get();
}

LOVELY_API Audit::~Audit() { detail::stop_listening(state_->listener); }

LOVELY_API AuditReport Audit::report() const {
  AuditReport report;
  detail::AuditNotes notes;
  {
    const detail::TracerLock lock(state_.get());
    notes = detail::notes_so_far(*state_);
    report.unchecked = detail::unchecked_in(*state_);
    report.steps = state_->parameters.steps();
  }
  report.options = state_->printing;
  const auto site = [&](const detail::CallRef& call) {
    return detail::site_of(*call, state_->model.get());
  };
  std::vector<AuditFinding> excused;
  for (const detail::AuditNote& note : notes.all()) {
    AuditFinding finding{note.kind, note.message, note.advice, note.call ? site(note.call) : Site(),
                         note.names};
    if (note.source) finding.source = site(note.source);
    // A step belongs to no module, though it writes to one first.
    if (note.call && note.call->phase == detail::Phase::Update) finding.site.module.clear();
    std::vector<AuditFinding>& list =
        detail::is_excused(note, finding, state_->options) ? excused : report.findings;
    const auto known = std::find_if(list.begin(), list.end(), [&](const AuditFinding& each) {
      return detail::is_same_finding(each, finding);
    });
    known == list.end() ? list.push_back(std::move(finding))
                        : detail::AuditNotes::add_names(known->names, finding.names);
  }
  report.excused = static_cast<int64_t>(excused.size());
  std::stable_sort(report.findings.begin(), report.findings.end(),
                   [](const AuditFinding& a, const AuditFinding& b) { return a.kind < b.kind; });
  return report;
}

}  // namespace lovely
