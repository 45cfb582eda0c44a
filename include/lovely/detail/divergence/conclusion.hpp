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

/// The port's own result, where a Recorder was given one.
inline bool has_recorded_result(const Recording& recording) {
  return !recording.returned.empty() && recording.returned[0].subject.rfind("result", 0) == 0;
}

/// What the model has returned, in its order.
inline std::vector<Reference> expected_results(const Run& run) {
  if (has_recorded_result(run.recording))
    return references_in(run.recording.returned, {Role::Returned});
  const Pass& last = run.current;
  std::vector<Reference> references =
      references_in(run.recording.passes[last.recorded], {Role::Output});
  if (references.empty() && !last.results.empty())
    references.push_back(last.entries[last.results.back()].reference);
  return references;
}

/// A tensor of the result is matched by its key, or by its position if the result has as many as
/// the model returned, or as there were passes. Otherwise it may be any that no other is: also the
/// loss, a cache, or what `generate` has returned.
inline std::vector<std::optional<Outcome>> outcomes_of(const Run& run,
                                                       const std::vector<ResultTensor>& result) {
  const Pass& last = run.current;
  const std::vector<Reference> expected = expected_results(run);
  std::vector<Reference> free = expected;
  if (!has_recorded_result(run.recording)) {
    for (const auto* more : {&run.recording.passes[last.recorded], &run.recording.returned}) {
      for (Reference& reference : references_in(*more, {Role::Loss, Role::Cache, Role::Returned}))
        if (reference.role() != Role::Cache || result.size() > 1)
          free.push_back(std::move(reference));
    }
  }
  const auto is_numbered = [](const ResultTensor& each) {
    return !each.name.empty() && each.name[0] >= '0' && each.name[0] <= '9';
  };
  const bool is_list = std::all_of(result.begin(), result.end(), is_numbered);
  const auto is_like_first = [&](const ResultTensor& each) {
    return each.opened.epsilon > 0 && each.opened.shape.size() == result[0].opened.shape.size();
  };
  const bool is_of_passes =
      is_list && result.size() > 1 && result.size() == run.recording.passes.size() &&
      result.size() != expected.size() && !has_recorded_result(run.recording) &&
      std::all_of(result.begin(), result.end(), is_like_first);
  std::vector<std::optional<Outcome>> outcomes;
  for (size_t k = 0; k < result.size(); ++k) {
    const auto by_key = std::find_if(expected.begin(), expected.end(), [&](const Reference& each) {
      return !is_list && ends_with(each.recorded->subject, '.' + result[k].name);
    });
    const std::vector<Reference> choice =
        is_of_passes               ? references_in(run.recording.passes[k], {Role::Output})
        : by_key != expected.end() ? std::vector{*by_key}
        : is_list && result.size() > 1 && result.size() == expected.size()
            ? std::vector{expected[k]}
            : free;
    std::optional<Outcome>& outcome =
        outcomes.emplace_back(outcome_of(result[k], choice, last, run.noise));
    if (!outcome) continue;
    if (is_of_passes) outcome->pass = static_cast<int64_t>(k) + 1;
    outcome->hint =
        outcome->reference.role() == Role::Returned
            ? "each pass matches, so look at what the port does with their outputs"
            : "the run has this tensor right, but the result that report() was given differs";
    const auto is_it = [&](const Reference& each) {
      return each.recorded == outcome->reference.recorded;
    };
    free.erase(std::remove_if(free.begin(), free.end(), is_it), free.end());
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
      draft.report.problem =
          !result[k].opened.values.defined()
              ? "a tensor of the result is " + result[k].opened.failure
              : "the result has a tensor of the shape " + shape_text(result[k].opened.shape) +
                    ", and the recorded model returned nothing of that size there";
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

inline void end_in_doubt(DraftDivergence& draft) {
  if (draft.has_ended() || draft.doubt.empty()) return;
  draft.report.problem = draft.doubt;
  draft.report.cannot_tell = true;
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
  // A pass that the run has abandoned is not mended by its result.
  if (!run.has_stopped) take_unseen_results(last, outcomes);
  judge_pass(run, last, draft, changed);
  // Noise has kept the pass from its end, so nothing after that was followed.
  if (!last.is_complete()) end_in_doubt(draft);
  if (!draft.has_ended() && last.number + 1 < run.recording.passes.size())
    add_missing_pass(draft, run);
  for (size_t i = 0; !draft.has_ended() && i < run.recording.returned.size(); ++i)
    report.rows.emplace_back(Divergence::Row{run.recording.returned[i].name}).pass =
        static_cast<int64_t>(last.number) + 1;
  if (!draft.has_ended() && result != nullptr) add_result(draft, run, *result, outcomes);
  const auto is_unchecked = [](const Divergence::Row& row) {
    return row.status == Status::NotSeen && row.name.rfind("returned:result", 0) == 0;
  };
  if (!draft.has_ended() && std::any_of(report.rows.begin(), report.rows.end(), is_unchecked))
    report.problem = "the recording has a result, so give report() all of the port's";
  if (!draft.has_ended() && result == nullptr && changed) put_outcome(draft, *changed);
  if (!draft.has_ended() && !draft.has_layer) report.problem = "no layer was matched";
  end_in_doubt(draft);
  return draft;
}

LOVELY_END_DETAIL
