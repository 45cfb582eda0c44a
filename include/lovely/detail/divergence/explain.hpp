// Writes the verdict on a pass into the report.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/verdict.hpp"
#include "lovely/detail/divergence/weights.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

using Status = Divergence::Status;

/// A report whose sites are not resolved yet.
struct DraftDivergence {
  Divergence report;
  CallRef call;
  std::vector<CallRef> operators;
  /// The first match that may be none, and why.
  std::string doubt;
  bool has_layer = false;
  /// That of the coarsest dtype among the layers so far.
  double epsilon = 0;

  bool has_ended() const { return report.first || !report.problem.empty(); }
};

/// As in "only row 511 of 512 is checked".
inline std::string coverage_note(const std::vector<bool>& covered) {
  const auto count = std::count(covered.begin(), covered.end(), true);
  if (count == static_cast<ptrdiff_t>(covered.size())) return "";
  return count == 1 ? fmt::format("row {} of {}; the others are unchecked", covered.size() - 1,
                                  covered.size())
                    : fmt::format("{} rows of {}; the others are unchecked", count, covered.size());
}

inline void put_counterpart(Divergence::Row& row, const Reference& reference,
                            const Counterpart& ours) {
  if (ours.judgement) put_judgement(row, *ours.judgement);
  if (!ours.judgement && is_finite(ours.estimate)) row.error = ours.estimate;
  row.is_estimate = !ours.judgement && row.error;
  row.op = ours.call ? ours.call->op->name : "";
  row.note = ours.place.layout != 0 && ours.is_related() ? axes_text(reference, ours.place.layout)
                                                         : ours.note;
}

/// Makes `row`, which is in the report, the first that departs. `actual` may be null.
inline void put_departure(DraftDivergence& draft, Divergence::Row& row, const Reference& reference,
                          const std::optional<Counterpart>& ours, const Summary* actual) {
  Divergence& report = draft.report;
  row.status = Status::Departs;
  report.first = row.name;
  report.pass = row.pass;
  report.is_input = reference.role() == Role::Input;
  report.expected = reference.summary(report.options);
  report.last_good.reset();
  for (const Divergence::Row* before = report.rows.data(); before != &row; ++before) {
    if (before->status == Status::Matches) report.last_good = before->name;
  }
  if (!ours) return;
  put_counterpart(row, reference, *ours);
  draft.call = ours->call;
  if (!ours->seen) return;
  if (actual != nullptr) {
    report.actual = *actual;
    report.actual->shape = ours->seen->shape;
    if (actual->shape != ours->seen->shape) report.actual->values.clear();
    if (has_nan(*actual) && !has_nan(*report.expected)) row.error = infinity();
  }
  if (c10::multiply_integers(ours->seen->shape) == reference.numel)
    add_value_hints(report, row, ours->seen->sample, reference, ours->place.layout);
}

inline void add_operators(DraftDivergence& draft, const Departure& departure, size_t start,
                          const Flow& flow) {
  const std::optional<size_t> last =
      departure.counterpart ? departure.counterpart->output : std::nullopt;
  const size_t end = last ? *last + 1 : flow.end();
  start = std::min(start, end - (last ? 1 : 0));
  // Other threads, such as a DataLoader's workers, have a part in it only through their results.
  const CallRef known = last                   ? flow[*last].call
                        : start > flow.begin() ? flow[start - 1].call
                                               : CallRef();
  std::vector<bool> leads(end - start);
  for (size_t id = end; last && id-- > start;) {
    for (const size_t argument : flow[id].arguments) {
      if (argument >= start && (id == *last || leads[id - start])) leads[argument - start] = true;
    }
  }
  bool has_dropout = false;
  for (size_t id = start; id < end && draft.operators.size() < (last ? 64U : 12U); ++id) {
    const Output& output = flow[id];
    if (!output.call || output.is_view ||
        (!draft.operators.empty() && draft.operators.back() == output.call) ||
        (known && output.call->thread != known->thread && !leads[id - start]))
      continue;
    draft.operators.push_back(output.call);
    has_dropout |= output.op().find("dropout") != std::string::npos && output.is_computed;
  }
  if (has_dropout)
    draft.report.hints.emplace_back("a dropout changed its input: is the model in training mode?");
}

inline std::string lack_of(Role role) {
  switch (role) {
    case Role::Input:
      return "no operator got a tensor of its size";
    case Role::Gradient:
      return "no gradient came to this parameter: look for a detach(), a NoGradGuard or a missing "
             "backward()";

    default:
      return "the run has no output for it: the port leaves it out, gives it another size, or "
             "ended early";
  }
}

inline void explain(DraftDivergence& draft, Divergence::Row& row, const Pass& pass,
                    const Verdict& verdict, const Flow& flow, const Weights& weights) {
  const Departure& departure = *verdict.departure();
  const std::optional<Counterpart>& ours = departure.counterpart;
  const Reference& reference = pass.entries[departure.entry].reference;
  std::vector<std::string>& hints = draft.report.hints;
  if (!departure.hint.empty()) hints.push_back(departure.hint);
  if (!ours && departure.hint.empty()) hints.push_back(lack_of(reference.role()));
  if (ours && !departure.is_certain)
    hints.emplace_back(
        "nothing in the run resembles it, so actual is only the likeliest tensor of its size");
  const size_t plain_hints = hints.size();
  const Summary* actual = !ours          ? nullptr
                          : ours->output ? verdict.suspects().summary_of_output(*ours->output)
                          : ours->seen->summary ? &*ours->seen->summary
                                                : nullptr;
  put_departure(draft, row, reference, ours, actual);
  if (ours && ours->judgement && is_narrow(ours->judgement->origin.epsilon) &&
      !ours->judgement->measured && ours->error() < 0.3 && reference.role() != Role::Input &&
      departure.hint.empty())
    hints.push_back("16-bit noise is only estimated here; to be sure, " +
                    noise_advice(*ours->judgement));
  if (reference.role() == Role::Input)
    hints.emplace_back("run the port on the recorded inputs, which are in the reference");
  if (!pass.entries[departure.entry].is_layer()) return;
  add_operators(draft, departure, verdict.start_of(departure.entry), flow);
  weights.add_hints(hints, reference.recorded->subject);
  const auto last_good = std::find_if(
      draft.report.rows.rbegin(), draft.report.rows.rend(), [&](const Divergence::Row& other) {
        return other.name == draft.report.last_good && other.note.rfind("axes", 0) == 0;
      });
  if (last_good != draft.report.rows.rend())
    hints.push_back(last_good->name + " matched with its " + last_good->note +
                    ": does the next layer expect that?");
  if (!verdict.has_evidence() && hints.size() == plain_hints)
    hints.emplace_back("no layer matches before it, so check the inputs and the weights first");
}

inline void add_rows(DraftDivergence& draft, const Pass& pass, const Verdict& verdict,
                     const Flow& flow, const Weights& weights) {
  Divergence& report = draft.report;
  std::optional<size_t> first;
  for (const size_t i : verdict.order()) {
    const Entry& entry = pass.original(i);
    if (verdict.departure() && verdict.departure()->entry == i) first = report.rows.size();
    Divergence::Row& row =
        report.rows.emplace_back(Divergence::Row{pass.entries[i].reference.name()});
    row.pass = static_cast<int64_t>(pass.number) + 1;
    if (const std::string doubt = first || !draft.doubt.empty() ? "" : verdict.doubt(i);
        !doubt.empty())
      draft.doubt = "at " + row.name + ", " + doubt;
    if (!verdict.matches(i)) {
      if (!first || !entry.nearest || entry.role() == Role::Input) continue;
      row.status = Status::Departs;
      put_counterpart(row, entry.reference, *entry.nearest);
      continue;
    }
    row.status = Status::Matches;
    put_counterpart(row, entry.reference, *entry.match);
    put_judgement(row, entry.worst_judgement());
    if (!entry.covered.empty()) row.note = coverage_note(entry.covered);
    if (first) continue;
    report.last_good = row.name;
    report.could_hide = std::max(report.could_hide, row.limit);
    draft.has_layer |= entry.is_layer();
    if (entry.is_layer() && entry.reference.epsilon > 0) {
      const double epsilon = entry.match->judgement->origin.epsilon;
      if (is_narrow(epsilon) && draft.epsilon > 0 && !is_narrow(draft.epsilon))
        report.hints.push_back(
            "from " + row.name +
            " on, the port has gone through 16 bits, and so gets their wide limits");
      draft.epsilon = std::max(draft.epsilon, epsilon);
    }
    if (entry.match->judgement->difference.has_nan && report.hints.empty())
      report.hints.push_back("both sides have NaN from " + row.name + " on");
  }
  report.not_compared.insert(report.not_compared.end(), pass.skipped.begin(), pass.skipped.end());
  if (first) explain(draft, report.rows[*first], pass, verdict, flow, weights);
  if (!pass.damage.empty() && !first) report.problem = "in the reference, " + pass.damage;
  if (verdict.is_reordered() && pass.number == 0)
    report.hints.emplace_back(
        "the reference is sorted by name, so it was judged in the order of the run");
}

LOVELY_END_DETAIL
