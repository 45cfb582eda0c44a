// The verdict on a run as it stands. It changes nothing, so the run may go on.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/run.hpp"

LOVELY_BEGIN_DETAIL

inline std::vector<Reference> references_in(const std::vector<Recorded>& all,
                                            std::initializer_list<Role> roles) {
  std::vector<Reference> references;
  for (const Recorded& recorded : all) {
    if (std::count(roles.begin(), roles.end(), recorded.role) == 0) continue;
    if (auto reference = reference_of(recorded, open_values(recorded.stored, true)))
      references.push_back(std::move(*reference));
  }
  return references;
}

/// A tensor of the result may be any result of the last pass, or what `generate` has returned. As
/// many tensors as there were passes may also be the result of each.
inline std::vector<std::optional<Outcome>> outcomes_of(const Run& run,
                                                       const std::vector<ResultTensor>& result) {
  const Pass& last = run.current;
  std::vector<Reference> references =
      references_in(run.recording.passes[last.recorded], {Role::Output, Role::Loss, Role::Cache});
  if (references.empty() && !last.results.empty())
    references.push_back(last.entries[last.results.back()].reference);
  for (Reference& reference : references_in(run.recording.returned, {Role::Returned}))
    references.push_back(std::move(reference));
  std::vector<std::optional<Outcome>> outcomes;
  for (size_t k = 0; k < result.size(); ++k) {
    std::optional<Outcome> outcome = outcome_of(result[k], references, last, run.noise);
    if (result.size() == run.recording.passes.size() && k < last.recorded &&
        !(outcome && outcome->matches())) {
      outcome = outcome_of(result[k], references_in(run.recording.passes[k], {Role::Output}), last,
                           run.noise);
      if (outcome) outcome->pass = static_cast<int64_t>(k) + 1;
    }
    if (outcome)
      outcome->hint =
          "the run has this tensor right, but the result that report() was given differs";
    if (outcome && outcome->reference.role() == Role::Returned)
      outcome->hint = "each pass matches, so look at how the port chooses and collects its tokens";
    outcomes.push_back(std::move(outcome));
  }
  return outcomes;
}

/// The port's own kernel may have written a result where no operator saw it.
inline void take_unseen_results(Pass& pass, const std::vector<std::optional<Outcome>>& outcomes) {
  for (const std::optional<Outcome>& outcome : outcomes) {
    for (size_t i = 0; outcome && outcome->matches() && i < pass.entries.size(); ++i) {
      Entry& entry = pass.entries[pass.entries[i].repeats.value_or(i)];
      if (pass.entries[i].reference.recorded == outcome->reference.recorded && !entry.is_done() &&
          !entry.nearest) {
        entry.match = outcome->counterpart;
        entry.covered.clear();
        entry.earlier.reset();
      }
    }
  }
}

/// Whether two sequences differ only in their last token, and that in a near tie.
inline bool ends_in_near_tie(const Run& run, const Outcome& outcome, const ResultTensor& result) {
  if (outcome.reference.epsilon > 0 || outcome.reference.sizes.empty()) return false;
  const at::Tensor expected = outcome.reference.values();
  const auto [ours, theirs] = unobserved([&] {
    const at::Tensor a =
        arranged(result.opened.values, outcome.reference, outcome.counterpart.place)
            .cpu()
            .to(c10::kLong);
    const at::Tensor e =
        tokens_of(expected, outcome.reference, outcome.counterpart.place).to(c10::kLong);
    const auto last = [](const at::Tensor& t) {
      return values_at(t.select(-1, -1), sample_places(t.numel() / t.size(-1)));
    };
    return a.slice(-1, 0, -1).equal(e.slice(-1, 0, -1)) ? std::pair(last(a), last(e))
                                                        : std::pair<Sample, Sample>();
  });
  return !ours.empty() && is_near_tie(run.current, ours, theirs);
}

inline void add_result(DraftDivergence& draft, const Run& run,
                       const std::vector<ResultTensor>& result,
                       const std::vector<std::optional<Outcome>>& outcomes) {
  if (result.empty()) draft.report.problem = "the result has no tensor with values";
  for (size_t k = 0; k < result.size() && !draft.has_ended(); ++k) {
    if (!outcomes[k]) {
      draft.report.problem = "the result has a tensor of the shape " +
                             shape_text(result[k].opened.shape) +
                             ", and the recorded model returned nothing of that size";
    } else if (!outcomes[k]->matches() && ends_in_near_tie(run, *outcomes[k], result[k])) {
      if (draft.doubt.empty())
        draft.doubt =
            "the port chose another last token, in a near tie that noise decides: give report() "
            "the last logits";
    } else {
      put_outcome(draft, *outcomes[k]);
    }
  }
}

inline void add_missing_pass(DraftDivergence& draft, const Run& run) {
  const size_t count = run.current.number + 1;
  const std::vector<Recorded>& missing = run.recording.passes[count];
  const auto first = std::find_if(missing.begin(), missing.end(),
                                  [](const Recorded& each) { return each.role != Role::Input; });
  Divergence::Row& row =
      draft.report.rows.emplace_back(Divergence::Row{first->name, Status::Departs});
  draft.report.first = row.name;
  draft.report.pass = row.pass = static_cast<int64_t>(count) + 1;
  draft.report.hints.push_back(fmt::format("the port ran only {} of the {} recorded passes", count,
                                           run.recording.passes.size()));
}

/// `result` is null if the program has given none.
inline DraftDivergence conclusion_of(const Run& run, const std::vector<ResultTensor>* result) {
  DraftDivergence draft = run.draft;
  Divergence& report = draft.report;
  report.passes =
      static_cast<int64_t>(std::max(run.recording.passes.size(), run.current.number + 1));
  if (run.flow.end() == 0) report.problem = "no operator has run since the tracer was made";
  if (run.current.entries.empty()) report.problem = "the reference has no tensor to match";
  if (!report.problem.empty() && report.rows.empty()) {
    for (const Entry& entry : run.current.entries) report.rows.push_back({entry.reference.name()});
    report.not_compared = run.current.skipped;
  }
  if (draft.has_ended()) return draft;

  Pass last = run.current;
  std::optional<Outcome> changed = run.changed;
  const auto outcomes =
      result != nullptr ? outcomes_of(run, *result) : std::vector<std::optional<Outcome>>();
  take_unseen_results(last, outcomes);
  judge_pass(run, last, draft, changed);
  if (!draft.has_ended() && last.number + 1 < run.recording.passes.size())
    add_missing_pass(draft, run);
  for (size_t i = 0; !draft.has_ended() && i < run.recording.returned.size(); ++i)
    report.rows.emplace_back(Divergence::Row{run.recording.returned[i].name}).pass =
        static_cast<int64_t>(last.number) + 1;
  if (!draft.has_ended() && result != nullptr) add_result(draft, run, *result, outcomes);
  if (!draft.has_ended() && result == nullptr && changed) put_outcome(draft, *changed);
  if (!draft.has_ended() && !draft.has_layer) report.problem = "no layer was matched";
  if (!draft.has_ended() && !draft.doubt.empty()) {
    report.problem = draft.doubt;
    report.cannot_tell = true;
  }
  return draft;
}

LOVELY_END_DETAIL
