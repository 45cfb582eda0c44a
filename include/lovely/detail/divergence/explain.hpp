// Adds to the report of a traced run what happened at its first departure.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/conclude.hpp"
#include "lovely/detail/divergence/counterparts.hpp"
#include "lovely/detail/divergence/hints.hpp"
#include "lovely/detail/divergence/matcher.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/divergence/weights.hpp"
#include "lovely/types/divergence.hpp"

LOVELY_BEGIN_DETAIL

struct Departure {
  const Reference& reference;
  std::optional<Pair> counterpart;
  /// Its values show that it is the counterpart. Else it is a guess.
  bool is_related;
  /// The first output after that of the last good layer.
  size_t start;
};

/// For each call, whether the output was computed from its results.
inline std::vector<bool> leading_to(size_t output, const Record& record) {
  std::vector<bool> leads(record.calls.size());
  leads[record.outputs[output].call] = true;
  for (size_t call = record.outputs[output].call + 1; call-- > 0;) {
    if (!leads[call]) continue;
    for (const size_t argument : record.calls[call].arguments)
      leads[record.outputs[argument].call] = true;
  }
  return leads;
}

inline void add_operators(Divergence& report, const Departure& departure, const Record& record) {
  const size_t most = departure.counterpart ? 64 : 12;
  const size_t end =
      departure.counterpart ? departure.counterpart->output + 1 : record.outputs.size();
  // Other threads, such as a DataLoader's workers, have no part in it.
  const Call* known = departure.counterpart ? record.call_of(departure.counterpart->output)
                      : departure.start > 0 ? record.call_of(departure.start - 1)
                                            : nullptr;
  const std::vector<bool> leads = departure.counterpart
                                      ? leading_to(departure.counterpart->output, record)
                                      : std::vector<bool>(record.calls.size());
  if (known != nullptr && departure.counterpart) report.site = site_of(*known, nullptr);
  bool has_dropout = false;
  for (size_t i = std::min(departure.start, end - (departure.counterpart ? 1 : 0));
       i < end && report.operators.size() < most; ++i) {
    const std::string op = record.op_of(i);
    if (op.empty() || (i > 0 && record.outputs[i - 1].call == record.outputs[i].call)) continue;
    if (known != nullptr && record.call_of(i)->thread != known->thread &&
        !leads[record.outputs[i].call])
      continue;
    report.operators.push_back(op);
    has_dropout |= op.find("dropout") != std::string::npos && record.outputs[i].is_computed;
  }
  if (has_dropout)
    report.hints.emplace_back("a dropout changed its input: is the model in training mode?");
}

inline void explain(Divergence& report, size_t place, const Departure& departure,
                    const Counterparts& counterparts, const Expectation& expectation,
                    const Record& record) {
  Divergence::Row& row = report.rows[place];
  if (const std::optional<Pair>& pair = departure.counterpart) {
    if (const Summary* summary = counterparts.summary(pair->output)) {
      report.actual = *summary;
      report.actual->shape = record.outputs[pair->output].sampled->shape;
      if (summary->shape != report.actual->shape) report.actual->values.clear();
      if (has_nan(*summary) && !has_nan(departure.reference.summary)) row.error = infinity();
    }
    if (!departure.is_related)
      report.hints.emplace_back(
          "nothing in the run resembles it, so actual is only the likeliest tensor of its size");
    add_value_hints(report, row, counterparts.sample(pair->output), departure.reference,
                    pair->layout);
  } else {
    report.hints.emplace_back(report.is_input ? "no operator got a tensor of its size"
                                              : "the run has no output for it: the port leaves it "
                                                "out, gives it another size, or ended early");
  }
  if (report.is_input) {
    report.hints.emplace_back("run the port on the recorded inputs, which are in the reference");
    return;
  }
  add_operators(report, departure, record);
  add_weight_hints(report.hints, row.name, expectation.weights, record);
  const auto last_good =
      std::find_if(report.rows.begin(), report.rows.end(),
                   [&](const Divergence::Row& other) { return other.name == report.last_good; });
  if (last_good != report.rows.end() && !last_good->note.empty())
    report.hints.push_back(last_good->name + " matched with its " + last_good->note +
                           ": does the next layer expect that?");
  if (departure.start == 0 && report.hints.size() < (departure.is_related ? 1U : 2U))
    report.hints.emplace_back(
        "no layer matches before it, so check the inputs and the weights first");
}

LOVELY_END_DETAIL
