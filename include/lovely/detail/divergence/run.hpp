// Takes a run through the passes of its reference.
//
// Note [The next pass]
// A pass is complete once its results have matched. The next one is then open too, and takes over
// when one of its layers matches, or when the model starts again: an operator of the finished pass
// runs once more on the same weights. If the model starts again before the pass is complete, the
// pass has failed, and the rest of the run must not mend it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/explain.hpp"
#include "lovely/detail/divergence/offers.hpp"
#include "lovely/detail/divergence/replay_check.hpp"
#include "lovely/detail/divergence/result.hpp"
#include "lovely/detail/divergence/training.hpp"

LOVELY_BEGIN_DETAIL

/// All that changes while a port runs. Hold a TracerLock.
struct Run {
  Run(Recording given, std::shared_ptr<Model> model, Weights recorded,
      const DivergenceOptions& options, Options how)
      : recording(std::move(given)),
        names(std::move(model), recording),
        printing(std::move(how)),
        weights(std::move(recorded)),
        noise(options),
        current(open_pass(recording, 0, names)) {
    draft.report.options = printing;
    double epsilon = 0;
    for (const Entry& entry : current.entries)
      epsilon = std::max(epsilon, entry.is_layer() ? entry.reference.epsilon : 0);
    is_reference_narrow = is_narrow(epsilon);
    replay.emplace(epsilon);
  }

  /// For a port with that epsilon. Where both sides are wide, the values show any wrong mask.
  bool needs_masks(double epsilon) const {
    return !noise.has_threshold() && (is_reference_narrow || is_narrow(epsilon));
  }

  const Recording recording;
  const Names names;
  const Options printing;
  bool is_reference_narrow = false;
  Weights weights;
  Noise noise;
  Flow flow;
  /// Empty after an optimizer's step, which moves the weights of the two sides apart.
  std::optional<Replay> replay;
  Training training{recording, names, printing};
  Pass current;
  /// These are set once `current` is complete.
  std::optional<Pass> next;
  std::optional<Flow::Anchors> anchors;
  /// The pass before `current`, with only its results.
  Pass previous;
  /// The call that gave the first layer of that one, and the entry that it must give in `current`.
  Flow::Anchors opening;
  std::optional<size_t> opening_entry;
  /// The report on the earlier passes, and the first result that the port went on to change.
  DraftDivergence draft;
  std::optional<Outcome> changed;
  /// Nothing that runs from now on counts.
  bool has_stopped = false;
};

/// Whether that memory holds the reference's own copy of the entry. To pick that up proves nothing.
inline bool is_reference(const Run& run, const Pass& pass, size_t index, const void* memory) {
  for (size_t i = index; memory != nullptr && i < pass.entries.size(); ++i) {
    if (i != index && pass.entries[i].repeats != index) continue;
    const Recorded& recorded = *pass.entries[i].reference.recorded;
    if (memory == memory_of(run.recording.handed_out ? run.recording.handed_out(recorded.name)
                                                     : recorded.stored))
      return true;
  }
  return false;
}

/// The first result that the port has changed, or turned into another tensor, to no later match. A
/// recorded loss may do the latter, since it is judged by itself.
inline std::optional<Outcome> changed_result(const Pass& pass, const Suspects& suspects,
                                             bool has_loss) {
  for (size_t i = 0; i < pass.entries.size(); ++i) {
    if (pass.entries[i].role() != Role::Output) continue;
    for (const Counterpart& sequel : pass.original(i).sequels) {
      if (suspects.witness(*sequel.output) || !suspects.is_free(*sequel.output)) continue;
      if (has_loss && !ends_with(sequel.call->op->name, "_")) continue;
      Counterpart ours = sequel;
      ours.output.reset();
      return Outcome{pass.entries[i].reference, static_cast<int64_t>(pass.number) + 1,
                     std::move(ours),
                     "it matched, but then the run went on from it with " + sequel.call->op->name +
                         ": give report() what the port returns"};
    }
  }
  return std::nullopt;
}

/// Gives the departure of a pass a better name, where it is no fault of a layer.
inline void reconsider(DraftDivergence& draft, const Run& run, const Pass& pass,
                       const Verdict& verdict) {
  Divergence& report = draft.report;
  const Departure& departure = *verdict.departure();
  if (verdict.has_evidence() && !report.is_input) return;
  const auto is_seen = [&](size_t i) { return verdict.matches(i); };
  const bool lacks_inputs =
      report.is_input ||
      (!pass.inputs.empty() && std::none_of(pass.inputs.begin(), pass.inputs.end(), is_seen));
  if (pass.number >= run.recording.passes.size() && lacks_inputs) {
    report.problem = fmt::format(
        "the recording has {}, and the inputs of the port's pass {} are not in it, so it is "
        "unchecked",
        run.recording.passes.size() == 1 ? "one pass"
                                         : std::to_string(run.recording.passes.size()) + " passes",
        pass.number + 1);
  } else if (pass.number == 0 && !verdict.has_evidence() &&
             run.weights.are_of_another_model(run.names)) {
    report.problem =
        "the recording seems to be of another model: no layer matches, and most of its weights "
        "have sizes that the port's have not";
  } else if (report.is_input && departure.counterpart &&
             pass.entries[departure.entry].reference.epsilon == 0 &&
             is_near_tie(run.previous, departure.counterpart->seen->sample,
                         pass.entries[departure.entry].reference.layouts[0].sample)) {
    report.cannot_tell = true;
    report.problem = fmt::format(
        "the port chose another token for pass {}, in a near tie that noise decides, so the rest "
        "is unchecked: feed it the recorded tokens",
        pass.number + 1);
  } else {
    return;
  }
  report.first.reset();
  report.is_input = false;
  report.hints.clear();
  const auto is_of_pass = [&](const Divergence::Row& row) {
    return row.pass > static_cast<int64_t>(pass.number);
  };
  report.rows.erase(std::find_if(report.rows.begin(), report.rows.end(), is_of_pass),
                    report.rows.end());
}

/// Adds the verdict on a pass to a draft. Returns what its optimizer has done.
inline Training::Step judge_pass(const Run& run, Pass& pass, DraftDivergence& draft,
                                 std::optional<Outcome>& changed) {
  Training::Step step = run.training.judge_updates(pass, run.noise);
  Verdict verdict(pass, run.flow, run.recording.is_sorted, run.printing);
  verdict.judge_replays();
  if (run.needs_masks(pass.epsilon)) verdict.judge_masks(run.recording.has_masks);
  add_rows(draft, pass, verdict, run.flow, run.weights);
  if (verdict.departure()) reconsider(draft, run, pass, verdict);
  if (!changed) changed = changed_result(pass, verdict.suspects(), run.recording.has_gradients);
  if (!step.surplus.empty() && !draft.has_ended()) {
    Divergence::Row& row =
        draft.report.rows.emplace_back(Divergence::Row{"update:" + step.surplus, Status::Departs});
    draft.report.first = row.name;
    draft.report.pass = row.pass = static_cast<int64_t>(pass.number) + 1;
    draft.report.hints.emplace_back(
        "the port changes this parameter in this step, and the reference does not");
  }
  return step;
}

/// Ends the current pass, and goes on with `pass`.
inline void advance(Run& run, Pass pass) {
  const Training::Step step = judge_pass(run, run.current, run.draft, run.changed);
  run.training.end_step(step);
  run.noise.note_drift(step.drift);
  if (step.drift > 0) run.replay.reset();
  run.has_stopped = run.draft.has_ended();
  pass.number = run.current.number + 1;
  pass.begin = run.current.completed_at;
  pass.follows_far_error = run.current.follows_far_error ||
                           std::any_of(run.current.entries.begin(), run.current.entries.end(),
                                       [](const Entry& entry) { return entry.is_far_off(); });

  for (const Entry& entry : run.current.entries) {
    if (entry.is_evidence())
      pass.makers.emplace(entry.reference.recorded->subject,
                          run.flow.maker_of(*entry.match->output));
  }

  run.previous = {};
  for (const size_t i : run.current.results) {
    run.previous.results.push_back(run.previous.entries.size());
    run.previous.entries.push_back(run.current.entries[i]);
  }
  run.opening_entry.reset();
  if (run.current.first_match) {
    const Entry& first = run.current.entries[*run.current.first_match];
    run.opening = run.flow.anchors(*first.match->output);
    for (size_t i = pass.entries.size(); i-- > 0;) {
      if (pass.entries[i].reference.recorded->subject == first.reference.recorded->subject)
        run.opening_entry = i;
    }
  }
  run.current = std::move(pass);
  run.next.reset();
  run.anchors.reset();
  if (!run.has_stopped) run.flow.forget_before(run.current.begin);
}

inline void advance_to_next(Run& run) {
  Pass next = std::move(*run.next);
  advance(run, std::move(next));
}

/// Opens the next pass, once the current one is complete.
inline void look_ahead(Run& run) {
  Pass& pass = run.current;
  if (run.anchors || !pass.is_complete()) return;
  pass.completed_at = run.flow.end();
  Flow::Anchors& anchors = run.anchors.emplace();
  const auto add = [&](size_t id) {
    for (const auto& anchor : run.flow.anchors(id)) anchors.push_back(anchor);
  };
  for (const Entry& entry : pass.entries) {
    if (entry.match && entry.is_layer()) add(*entry.match->output);
  }
  // The first calls may be no layers of the reference.
  const Suspects suspects(pass, run.flow, run.printing);
  const size_t first = pass.first_match ? *pass.entries[*pass.first_match].match->output : 0;
  for (size_t id = std::max(pass.begin, run.flow.begin()); id < first; ++id) {
    if (run.flow[id].is_computed && !run.flow[id].is_view && suspects.witness(id)) add(id);
  }
  if (pass.number + 1 < run.recording.passes.size())
    run.next = open_pass(run.recording, pass.number + 1, run.names);
}

/// For a pass too many: the recorded pass that has one of these as its input, or else the next in
/// turn.
inline size_t pass_with_input(const Run& run, const std::vector<Opened>& arguments) {
  const auto& passes = run.recording.passes;
  const size_t in_turn = (run.current.recorded + 1) % passes.size();
  for (size_t k = 0; k < passes.size() && !run.recording.has_cache; ++k) {
    const size_t index = (in_turn + k) % passes.size();
    if (passes[index].empty() || passes[index][0].role != Role::Input) continue;
    const auto input = reference_of(passes[index][0], open_values(passes[index][0].stored, true));
    const auto is_it = [&](const Opened& argument) {
      return argument.values.defined() && argument.values.numel() == input->numel &&
             input->best_layout(argument.sample).second <=
                 2 * std::max(argument.epsilon, input->epsilon);
    };
    if (input && std::any_of(arguments.begin(), arguments.end(), is_it)) return index;
  }
  return in_turn;
}

/// Whether the call is the one that began the last pass, and its entry in this one is still open.
inline bool should_open_pass(const Run& run, size_t id) {
  return run.opening_entry && !run.current.original(*run.opening_entry).match &&
         run.flow[id].is_computed && share_an_anchor(run.opening, run.flow.anchors(id));
}

/// Whether the call is that of the first layer again, though the pass is not complete.
inline bool may_abandon_pass(const Run& run, size_t id) {
  const Pass& pass = run.current;
  if (run.anchors || !pass.first_match || !run.flow[id].is_computed) return false;
  const size_t own = run.flow.original(*pass.entries[*pass.first_match].match->output);
  return own != id && run.flow[own].call && run.flow[own].call->op == run.flow[id].call->op &&
         share_an_anchor(run.flow.anchors(own), run.flow.anchors(id));
}

/// The same once its output has been offered to the pass. See Note [The next pass].
inline bool abandons_pass(const Run& run, size_t id, const InModel& place) {
  const Pass& pass = run.current;
  const Output& output = run.flow[id];
  if (should_open_pass(run, id)) return true;
  if (output.taken || !may_abandon_pass(run, id)) return false;
  const Entry& first = pass.entries[*pass.first_match];
  const size_t own = run.flow.original(*first.match->output);
  const CallRef& call = run.flow[own].call;
  const bool is_same = output.seen && output.numel == run.flow[own].numel &&
                       output.seen->sample == first.match->seen->sample;
  const auto is_later_call = [&](const Entry& entry) {
    return !entry.is_done() &&
           entry.reference.recorded->subject == first.reference.recorded->subject &&
           &entry != &first;
  };
  return (place.starts_pass || call->stack->hash == output.call->stack->hash || is_same) &&
         std::none_of(pass.entries.begin(), pass.entries.end(), is_later_call);
}

LOVELY_END_DETAIL
