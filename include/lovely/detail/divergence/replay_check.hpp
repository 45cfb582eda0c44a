// Holds the replay of each match against its reference. See Note [The replay].
//
// Note [A miss may be no layer]
// A tensor on the way to a layer can match it within 16-bit noise, as one that still lacks a small
// bias does. Its replay then misses. So the run goes on from both its values and the recorded ones,
// and the next layers show which of them the port was right to have.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/judgement.hpp"
#include "lovely/detail/divergence/pass.hpp"
#include "lovely/detail/divergence/replay.hpp"

LOVELY_BEGIN_DETAIL

/// One match beside its replay. Use it `unobserved`.
class ReplayCheck {
 public:
  /// `t` is the output that is about to become the match of that entry.
  ReplayCheck(Replay& replay, Pass& pass, size_t entry, Counterpart& ours, const at::Tensor& t)
      : replay_(replay),
        pass_(pass),
        entry_(entry),
        reference_(pass.entries[entry].reference),
        ours_(ours),
        t_(t),
        expected_(tokens_of(reference_.values(), reference_, ours.place)) {}

  /// Returns whether the replay has given a verdict on it.
  bool run(double jump) {
    forget_rivals(2 * ours_.error());
    if (!replay_.shadows.has(t_)) {
      go_on_from_recording();
      ours_.is_replaced = true;
      return false;
    }
    const Replayed replayed = replay_.shadows.views_of(t_);
    const at::Tensor& plain = replayed[Replayed::Plain];
    Difference found = difference(plain, expected_);
    // The noise of one row is then mostly chance.
    if (replayed.is_noisy_by_channel) found.parts.clear();
    const Difference noise =
        replayed.has(Replayed::Varied)
            ? difference(replayed[Replayed::Varied], arranged(plain, reference_, ours_.place))
            : Difference();
    const std::optional<Excess> excess = excess_of(found, noise, jump);
    if (!excess) forget_rivals(2 * found.error);
    if (follows_true_miss(replayed, found)) return true;
    const std::optional<Counterpart>& before = pass_.entries[entry_].match;
    // The layer has had its values, so this tensor only resembles them.
    if (excess && before && before->is_replaced && before->place.first == ours_.place.first) {
      ours_.is_replaced = true;
      return true;
    }
    if (excess && is_in_real_values(*excess, plain)) {
      note_miss(found, *excess, replayed);
      return true;
    }
    if (!excess && replayed.layer) replay_.trust(*replayed.layer);
    // Either may be the right values after a miss, or for a sum, which resembles those around it.
    if (excess || replayed.has(Replayed::Varied))
      go_on_from_recording(excess || is_sum(ours_.judgement->origin.op) ? plain : at::Tensor());
    ours_.is_replaced = true;
    // More noise comes from values whose making was not replayed.
    return !excess &&
           noise.error <= 4 * std::max(ours_.judgement->origin.epsilon, reference_.epsilon);
  }

 private:
  /// The error of a row, or of the whole, that is furthest beyond its limit.
  struct Excess {
    std::optional<Part> row;
    double limit;
    double limit_of_whole;
  };

  Difference difference(const at::Tensor& t, const at::Tensor& from) const {
    return difference_between(arranged(t, reference_, ours_.place), from, reference_.mask,
                              reference_.scale);
  }

  /// Takes back the misses on the way, if the recorded values in their place do clearly worse.
  bool follows_true_miss(const Replayed& replayed, const Difference& found) {
    const auto stands = [&](size_t id) { return pass_.replay_misses.count(id) > 0; };
    if (std::none_of(replayed.misses.begin(), replayed.misses.end(), stands)) return false;
    if (!(difference(replayed[Replayed::Mended], expected_).error > 2 * found.error)) return true;
    for (const size_t id : replayed.misses) pass_.replay_misses.erase(id);
    return false;
  }

  /// `noise` is that of the replay.
  std::optional<Excess> excess_of(const Difference& found, const Difference& noise,
                                  double jump) const {
    const Judgement& real = *ours_.judgement;
    // What magnifies 16-bit noise magnifies that of float32 too.
    const double least = std::max(
        {real.origin.epsilon / 16, real.measured.value_or(0) / 256, reference_.epsilon / 2});
    const auto is_row = [](const Part& part) { return part.axis == Part::kRow; };
    const double usual = std::max(least, is_finite(noise.error) ? noise.error : 0);
    const double whole =
        is_finite(noise.error) ? jump * usual * chance_for(expected_.numel()) : infinity();
    std::optional<Excess> worst;
    double worst_share = 1;
    if (found.error > whole) worst = {std::nullopt, whole, whole};
    for (size_t i = 0; i < found.parts.size() && is_row(found.parts[i]); ++i) {
      const Part& row = found.parts[i];
      const double own = i < noise.parts.size() ? noise.parts[i].error : 0;
      const double limit = jump * std::max(own, usual) * chance_for(row.count);
      if (!(row.error / limit > worst_share)) continue;
      worst = {row, limit, whole};
      worst_share = row.error / limit;
    }
    return worst;
  }

  /// An error of the port is in its own values too. One that is not comes from a write that no
  /// operator has shown.
  bool is_in_real_values(const Excess& excess, const at::Tensor& plain) const {
    const auto part_of = [&](const at::Tensor& t) {
      const at::Tensor all = on_host(t, false);
      return excess.row ? all.view({-1, all.size(-1)})[excess.row->index] : all.flatten();
    };
    const at::Tensor real = part_of(arranged(t_, reference_, ours_.place));
    const at::Tensor expected = part_of(expected_);
    const auto gap = [&](const at::Tensor& t) {
      return real.sub(t)
          .masked_fill(expected.gt(reference_.mask).logical_not(), 0)
          .norm()
          .item<double>();
    };
    return gap(part_of(arranged(plain, reference_, ours_.place))) < gap(expected);
  }

  at::Tensor recorded_values() const {
    const at::Tensor values = widened(expected_);
    return (ours_.place.layout == 0 ? values
                                    : values.permute(reference_.layouts[ours_.place.layout].axes))
        .reshape(t_.sizes());
  }

  void go_on_from_recording(const at::Tensor& varied = {}) {
    replay_.shadows.assign(t_, {{recorded_values(), varied.defined() ? varied.clone() : varied}});
  }

  /// The earlier matches for these tokens that have missed by more were not the layer.
  void forget_rivals(double error) {
    for (auto each = pass_.replay_misses.begin(); each != pass_.replay_misses.end();) {
      const auto& [entry, miss] = each->second;
      const bool is_rival =
          entry == entry_ && miss.place.first == ours_.place.first && miss.error() > error;
      each = is_rival ? pass_.replay_misses.erase(each) : std::next(each);
    }
  }

  /// See Note [A miss may be no layer].
  void note_miss(const Difference& found, const Excess& excess, const Replayed& replayed) {
    Counterpart miss = ours_;
    Judgement& judged = *miss.judgement;
    judged.difference.error = found.error;
    judged.limits.whole = excess.limit_of_whole;
    judged.worst.reset();
    if (excess.row && expected_.numel() > excess.row->count)
      judged.worst = {part_text(*excess.row, reference_, ours_.place), excess.row->error,
                      excess.limit};
    pass_.replay_misses.emplace(*ours_.output, std::pair(entry_, std::move(miss)));
    Replayed both = replayed;
    both.versions[Replayed::Mended] = recorded_values();
    both.misses = {*ours_.output};
    replay_.shadows.assign(t_, std::move(both));
  }

  Replay& replay_;
  Pass& pass_;
  size_t entry_;
  const Reference& reference_;
  Counterpart& ours_;
  const at::Tensor& t_;
  at::Tensor expected_;
};

/// Returns whether the replay has given a verdict on the match.
inline bool check_replay(Replay& replay, Pass& pass, size_t entry, Counterpart& ours,
                         const at::Tensor& t, double jump) {
  if (!is_ordinary(t) || !has_fractions(t)) return false;
  bool is_judged = false;
  replay.attempt_on(t, [&] {
    is_judged = unobserved([&] { return ReplayCheck(replay, pass, entry, ours, t).run(jump); });
  });
  return is_judged;
}

LOVELY_END_DETAIL
