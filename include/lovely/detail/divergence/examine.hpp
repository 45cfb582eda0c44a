// Offers each tensor of a run to the passes that are open.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/run.hpp"
#include "lovely/detail/inspect/summary_of.hpp"

LOVELY_BEGIN_DETAIL

/// What a tensor of the run may be, by its size and its place alone.
struct Interest {
  bool as_input = false;
  bool as_layer = false;
  bool as_weight = false;
  /// It has changed this result, or was made from it and has its size.
  std::optional<size_t> as_sequel = std::nullopt;

  explicit operator bool() const { return as_input || as_layer || as_weight || as_sequel; }
};

template <class Ask>
bool in_an_open_pass(Run& run, Ask ask) {
  const bool is_current = ask(Offers(run.current, run.names, run.noise));
  return (run.next && ask(Offers(*run.next, run.names, run.noise))) || is_current;
}

inline Interest interest_in_argument(Run& run, size_t id, bool is_new, const InModel& place) {
  const Output& output = run.flow[id];
  Interest interest;
  interest.as_input =
      in_an_open_pass(run, [&](const Offers& offers) { return offers.wants_as_input(output); });
  if (!is_new || output.is_old) return interest;
  interest.as_layer =
      in_an_open_pass(run, [&](const Offers& offers) { return offers.wants(output, place); });
  interest.as_weight = output.given != nullptr && run.weights.wants(output.numel);
  return interest;
}

inline std::optional<size_t> result_before(const Run& run, size_t id, bool writes) {
  const Output& output = run.flow[id];
  if (output.call->phase == Phase::Backward || output.is_view || output.original != id)
    return std::nullopt;
  for (const size_t i : run.current.results) {
    const Entry& entry = run.current.entries[i];
    if (!entry.is_result || !entry.match || !entry.is_layer() || entry.sequels.size() >= 4)
      continue;
    const size_t own = *entry.match->output;
    const auto is_it = [&](size_t argument) {
      return run.flow.original(argument) == run.flow.original(own);
    };
    // The program may compare its result with the reference by itself.
    const auto is_expected = [&](size_t argument) {
      return is_reference(run, run.current, i, run.flow[argument].given);
    };
    const OutputList& arguments = output.arguments;
    if (writes && output.memory == run.flow[own].memory) return i;
    if (output.numel == run.flow[own].numel &&
        std::any_of(arguments.begin(), arguments.end(), is_it) &&
        (output.own_epsilon == 0) == (run.flow[own].own_epsilon == 0) &&
        !(writes && output.op() == "aten::copy_") &&
        std::none_of(arguments.begin(), arguments.end(), is_expected))
      return i;
  }
  return std::nullopt;
}

inline Interest interest_in_output(Run& run, size_t id, bool writes, const InModel& place) {
  const Output& output = run.flow[id];
  Interest interest;
  interest.as_sequel = result_before(run, id, writes);
  // A weight is turned in each pass.
  if (output.is_plain_view || (output.is_view && output.is_old && output.original != id))
    return interest;
  interest.as_layer =
      in_an_open_pass(run, [&](const Offers& offers) { return offers.wants(output, place); });
  return interest;
}

inline void take_offer(Run& run, Offer offer, const Candidate& candidate, const at::Tensor& t) {
  Pass& pass = run.current;
  const Entry& entry = pass.entries[offer.entry];
  const Judgement& judged = *offer.counterpart.judgement;
  if (entry.is_layer()) {
    Output& original = run.flow[run.flow.original(candidate.id)];
    original.taken = judged.error();
    original.entry = offer.entry;
    run.noise.note_match(entry.reference, judged.origin, judged.difference, judged.measured,
                         judged.ratios);
    pass.epsilon = std::max(pass.epsilon, judged.origin.epsilon);
  }
  if (run.replay && run.needs_masks(candidate.output.epsilon))
    run.flow[run.flow.original(candidate.id)].lacks_replay = !check_replay(
        *run.replay, pass, offer.entry, offer.counterpart, t, run.noise.measured_jump());
  Offers(pass, run.names, run.noise).accept(std::move(offer), candidate);
  look_ahead(run);
}

/// Returns whether it is the counterpart of a layer.
inline bool match_layer(Run& run, const Candidate& candidate, const at::Tensor& t) {
  const auto best_in = [&](Pass& pass) {
    std::optional<Offer> offer = Offers(pass, run.names, run.noise).best(candidate);
    return offer && is_reference(run, pass, offer->entry, candidate.output.given)
               ? std::nullopt
               : std::move(offer);
  };
  std::optional<Offer> offer = best_in(run.current);
  const bool may_be_next =
      run.next && !candidate.taken && candidate.output.given == nullptr &&
      !(offer && offer->counterpart.error() == 0) &&
      (!candidate.output.call || candidate.output.call->phase == Phase::Forward);
  std::optional<Offer> later = may_be_next ? best_in(*run.next) : std::nullopt;
  if (later && (!offer || later->counterpart.error() < offer->counterpart.error())) {
    // Zeros match any zeros, so they do not show that the next pass has begun.
    if (later->counterpart.judgement->difference.spread == 0 && candidate.output.numel > 1) {
      Offers(*run.next, run.names, run.noise).accept(std::move(*later), candidate);
      return true;
    }
    advance_to_next(run);
    if (run.has_stopped) return true;
    offer = std::move(later);
  }
  if (offer) take_offer(run, std::move(*offer), candidate, t);
  return offer.has_value();
}

/// If the next layer has parameters of its own, only its own call can be taken for it.
inline bool may_get_blame(const Run& run, size_t id) {
  const Pass& pass = run.current;
  size_t next = pass.cursor;
  while (next < pass.entries.size() &&
         (pass.entries[next].repeats || pass.entries[next].role() == Role::Input))
    ++next;
  if (next == pass.entries.size() || pass.entries[next].module == Names::kNone || run.next)
    return true;
  const Entry& entry = pass.entries[next];
  return !run.names.model()->modules()[static_cast<size_t>(entry.module)].has_parameters ||
         (entry.nearest && (entry.nearest->output == id || entry.nearest->is_own_call));
}

/// `t` is that output of the run, and `opened` its values.
inline void examine(Run& run, size_t id, const at::Tensor& t, Opened opened,
                    const Interest& interest, const InModel& place) {
  if (run.has_stopped || !run.flow.has(id)) return;
  Output& output = run.flow[id];
  if (interest.as_weight) run.weights.add(output.numel, output.own_epsilon, opened.sample);
  const auto seen =
      std::make_shared<Sighting>(Sighting{std::move(opened.shape), std::move(opened.sample)});
  const Candidate candidate{id,    output,        run.flow[run.flow.original(id)].taken,
                            place, opened.values, seen};
  const bool was_seen = output.seen != nullptr;
  if (!was_seen) output.seen = seen;
  if (interest.as_input &&
      in_an_open_pass(run, [&](Offers offers) { return offers.take_as_input(candidate); })) {
    run.flow[run.flow.original(id)].is_input = true;
    if (run.replay && run.needs_masks(output.epsilon)) run.replay->start_from(t);
  }
  const size_t pass = run.current.number;
  if (interest.as_layer && match_layer(run, candidate, t)) return;
  const bool may_be_shown =
      interest.as_sequel ||
      (interest.as_layer ? !candidate.taken && !output.is_view && may_get_blame(run, id) &&
                               (output.call || !interest.as_weight)
                         : interest.as_input && !output.is_input && !was_seen);
  if (may_be_shown)
    seen->summary = summary_in_operator(t, run.printing, run.printing.show_histogram);
  if (!interest.as_sequel || pass != run.current.number) return;
  Entry& entry = run.current.entries[*interest.as_sequel];
  Counterpart sequel{id, output.call, seen, entry.match->place};
  if (output.numel == run.flow[*entry.match->output].numel)
    sequel.judgement = Judging(run.noise, entry.reference, opened.values, sequel.place,
                               {output.epsilon, output.op()})
                           .result();
  if (!sequel.judgement) sequel.seen = nullptr;
  if (sequel.judgement && sequel.judgement->matches) {
    run.flow[id].taken = sequel.error();
    run.flow[id].entry = *interest.as_sequel;
    entry.match = std::move(sequel);
  } else {
    entry.sequels.push_back(std::move(sequel));
  }
}

LOVELY_END_DETAIL
