// Judges what the port has returned.
#pragma once

#include <ATen/core/Tensor.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/explain.hpp"
#include "lovely/detail/divergence/pass.hpp"

LOVELY_BEGIN_DETAIL

/// One tensor of the result, and the call that last wrote it.
struct ResultTensor {
  std::string name;
  Opened opened;
  Summary summary;
  CallRef call = {};
};

/// A tensor of the reference beside what the port has made of it in the end.
struct Outcome {
  Reference reference;
  int64_t pass;
  Counterpart counterpart;
  std::string hint = {};

  bool matches() const { return counterpart.judgement && counterpart.judgement->matches; }
};

/// Empty if their sizes do not fit. Either side may have only the last tokens of the other.
inline std::optional<Counterpart> result_beside(const Reference& reference,
                                                const ResultTensor& result, const Noise& noise,
                                                const Pass& pass) {
  at::Tensor values = result.opened.values;
  if (!values.defined()) return std::nullopt;
  const bool is_integer = reference.epsilon == 0;
  Counterpart ours{std::nullopt, result.call,
                   std::make_shared<Sighting>(
                       Sighting{result.opened.shape, result.opened.sample, result.summary})};
  if (values.numel() == reference.numel) {
    std::tie(ours.place.layout, ours.estimate) = reference.best_layout(result.opened.sample);
    if (ours.place.layout != 0 &&
        !is_plainly_another_layout(result.opened.shape, reference, ours.place.layout))
      ours.place.layout = 0;
    if (ours.place.layout == 0 && !is_regrouping(result.opened.shape, reference.shape))
      return std::nullopt;
  } else if (is_integer != (result.opened.epsilon == 0) ||
             (!is_integer && (values.dim() == 0 || reference.sizes.empty() ||
                              values.size(-1) != reference.sizes.back()))) {
    return std::nullopt;
  } else if (values.numel() < reference.numel) {
    const std::optional<size_t> axis = reference.token_axis();
    const int64_t each = axis ? reference.numel / reference.sizes[*axis] : 0;
    if (!axis || values.numel() % each != 0) return std::nullopt;
    ours.place = {0, reference.sizes[*axis] - values.numel() / each, values.numel() / each};
    // It may be the new tokens without the prompt, the last token, or the last chunk.
    const auto is_as_long = [&](size_t i) {
      return pass.entries[i].match && pass.entries[i].match->place.count == ours.place.count;
    };
    if (is_integer ? ours.place.count != static_cast<int64_t>(pass.number) + 1
                   : ours.place.count > 1 &&
                         std::none_of(pass.results.begin(), pass.results.end(), is_as_long))
      return std::nullopt;
    if (!is_integer)
      ours.note = fmt::format("the result has the last {} of {} rows; the others are unchecked",
                              ours.place.count, reference.sizes[*axis]);
  } else {
    if (is_integer || values.numel() / values.size(-2) != reference.numel) return std::nullopt;
    values = unobserved([&] { return values.select(-2, -1); });
    ours.note = "the result's last row; the others were not recorded";
  }
  const Origin origin{std::max(pass.epsilon, result.opened.epsilon),
                      result.call ? result.call->op->name : ""};
  ours.judgement = Judging(noise, reference, values, ours.place, origin).result();
  return ours;
}

/// The reference that the result matches, or else the one that it is nearest to.
inline std::optional<Outcome> outcome_of(const ResultTensor& result,
                                         const std::vector<Reference>& references, const Pass& pass,
                                         const Noise& noise) {
  std::optional<Outcome> best;
  for (const Reference& reference : references) {
    std::optional<Counterpart> ours = result_beside(reference, result, noise, pass);
    if (!ours) continue;
    // What has matched in the run is held to the limit that it had there.
    for (const size_t i : pass.results) {
      const Entry& entry = pass.entries[i];
      if (entry.match && ours->error() <= entry.match->error() && ours->error() > 0 &&
          !ours->judgement->worst && has_same_bits(entry.reference, reference))
        ours->judgement->matches = true;
    }
    Outcome outcome{reference, static_cast<int64_t>(pass.number) + 1, std::move(*ours)};
    if (!best || std::pair(!outcome.matches(), outcome.counterpart.error()) <
                     std::pair(!best->matches(), best->counterpart.error()))
      best = std::move(outcome);
  }
  return best;
}

/// Puts it into the row of its name, or into a new one.
inline void put_outcome(DraftDivergence& draft, const Outcome& outcome) {
  std::vector<Divergence::Row>& rows = draft.report.rows;
  auto row = std::find_if(rows.rbegin(), rows.rend(), [&](const Divergence::Row& each) {
    return each.name == outcome.reference.name() && each.pass <= outcome.pass;
  });
  if (row == rows.rend()) {
    rows.push_back({outcome.reference.name()});
    row = rows.rbegin();
    row->pass = outcome.pass;
  }
  if (outcome.matches()) {
    if (row->status != Status::Matches)
      put_counterpart(*row, outcome.reference, outcome.counterpart);
    row->status = Status::Matches;
    if (row->note.empty())
      row->note = outcome.counterpart.place.layout != 0
                      ? "the result has its " +
                            axes_text(outcome.reference, outcome.counterpart.place.layout)
                      : outcome.counterpart.note;
    return;
  }
  row->error.reset();
  draft.report.hints.push_back(outcome.hint);
  const auto& seen = outcome.counterpart.seen;
  put_departure(draft, *row, outcome.reference, outcome.counterpart,
                seen && seen->summary ? &*seen->summary : nullptr);
}

/// Whether noise in the logits of the pass explains that the port has chosen other tokens.
inline bool is_near_tie(const Pass& pass, const Sample& ours, const Sample& theirs) {
  if (pass.results.empty() || ours.size() != theirs.size()) return false;
  const Entry& logits = pass.entries[pass.results[0]];
  const auto batch = static_cast<int64_t>(ours.size());
  const Sizes& sizes = logits.reference.sizes;
  if (!logits.match || sizes.empty() || logits.reference.numel % (batch * sizes.back()) != 0)
    return false;
  const at::Tensor all = logits.reference.values();
  return unobserved([&] {
    const at::Tensor last = on_host(all.reshape({batch, -1, sizes.back()}).select(1, -1), true);
    for (size_t i = 0; i < ours.size(); ++i) {
      if (std::min(ours[i], theirs[i]) < 0 ||
          std::max(ours[i], theirs[i]) >= static_cast<double>(sizes.back()))
        return false;
      const auto score = [&](double token) {
        return last[static_cast<int64_t>(i)][static_cast<int64_t>(token)].item<double>();
      };
      if (magnitude(score(theirs[i]) - score(ours[i])) >
          2 * logits.match->judgement->difference.largest)
        return false;
    }
    return true;
  });
}

LOVELY_END_DETAIL
