// Decides what is an event. docs/watching.md states these rules for users.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/graph_memory.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/watch/causes.hpp"
#include "lovely/detail/watch/losses.hpp"
#include "lovely/detail/watch/reading.hpp"
#include "lovely/detail/watch/trend.hpp"
#include "lovely/types/watch.hpp"

LOVELY_BEGIN_DETAIL

/// What the rest of the run tells about one tensor. Gradients also shrink because a model has
/// learnt, but then they all do, and the loss with them.
struct Surroundings {
  int64_t patience;
  Losses losses;
  /// The largest RMS among the gradients of this call, and the trend of that over all calls.
  double largest_gradient = 0;
  Trend gradients = {};

  /// The latest loss over the first one, if one is watched.
  std::optional<double> loss_left() const {
    const LossCurve* loss = losses.main();
    return loss != nullptr ? std::optional(loss->left()) : std::nullopt;
  }
};

/// The rules for one name.
class Rules {
 public:
  /// Appends what this look has shown for the first time.
  void check(int64_t step, const Reading& reading, Surroundings& around,
             std::vector<Symptom>& symptoms) {
    const Look look{step, reading, around, symptoms};
    if (looks_++ == 0) first_step_ = step;
    if (reading.growing_graph)
      say(look, reading.growing_graph->since, Kind::GraphGrows, false,
          "its graph has grown at each step since then, to " +
              graph_memory_text(reading.growing_graph->memory) + "; detach what you carry over");
    // While a tensor is broken, the size of what is left of it means nothing.
    if (!std::exchange(is_broken_, reading.is_broken()) && is_broken_) say_broken(look);
    if (is_broken_ || reading.kind == Reading::Kind::Stored || !reading.is_float) return;
    if (!reading.silent.empty()) check_units(look);
    if (reading.gradient) check_size(look, gradient_, *reading.gradient->rms(), true);
    if (!first_stats_) first_stats_ = reading.values->stats;
    if (LossCurve* loss = around.losses.find(reading.name)) {
      check_loss(look, *loss);
    } else if (reading.kind != Reading::Kind::Parameter || reading.is_matrix ||
               root_mean_square(*first_stats_) >= 0.5) {
      // A vector that starts near zero is a bias, which takes whatever offset the data has.
      check_size(look, values_, *reading.values->rms(), false);
    }
    if (reading.kind == Reading::Kind::Parameter && reading.requires_gradient) check_learning(look);
  }

  /// The steps have gone back, so the past says nothing about what comes next.
  void start_again() {
    Rules fresh;
    fresh.said_ = said_;
    fresh.said_broken_ = said_broken_;
    *this = std::move(fresh);
  }

 private:
  using Kind = WatchEvent::Kind;

  struct Look {
    int64_t step;
    const Reading& reading;
    const Surroundings& around;
    std::vector<Symptom>& symptoms;
  };

  struct Series {
    Trend trend;
    Climb climb;
    Streak faint;
    /// The size before it became faint.
    double before = 0;
  };

  bool has_said(Kind kind) const { return (said_ >> static_cast<unsigned>(kind) & 1U) != 0; }

  void say(const Look& look, int64_t step, Kind kind, bool is_gradient, std::string message) {
    if (has_said(kind)) return;
    said_ |= 1U << static_cast<unsigned>(kind);
    look.symptoms.push_back(
        {{look.reading.name, step, kind, is_gradient, std::move(message)}, look.reading.kind});
  }

  /// A NaN and an Inf are each said once, in the values and in the gradient.
  void say_broken(const Look& look) {
    const bool is_gradient = !has_nan_or_inf(look.reading.values->stats);
    const Stats& stats = (is_gradient ? look.reading.gradient : look.reading.values)->stats;
    const char* what = !has_inf(stats) ? "NaN" : has_nan(stats) ? "NaN or Inf" : "Inf";
    const std::string message =
        value_count(stats) == 1
            ? fmt::format("{} is {}", is_gradient ? "its gradient" : "it", what)
            : fmt::format("{} in {} of {} values{}", what, value_count(stats) - stats.finite,
                          value_count(stats), is_gradient ? " of its gradient" : "");
    const unsigned bit = 1U << ((is_gradient ? 2U : 0U) + (has_nan(stats) ? 1U : 0U));
    const bool is_repeat = (std::exchange(said_broken_, said_broken_ | bit) & bit) != 0;
    look.symptoms.push_back({{look.reading.name, look.step, Kind::NotFinite, is_gradient, message},
                             look.reading.kind,
                             is_repeat});
  }

  /// A loss that falls below zero is doing well.
  void check_loss(const Look& look, LossCurve& curve) {
    const double loss = *look.reading.level();
    const int64_t patience = look.around.patience;
    const bool ends_block = curve.add(look.step, loss, 2 * patience);
    const auto rise = relapse_.add(look.step, loss);
    if (look.around.losses.is_term(look.reading.name, loss))
      return values_.trend.add(std::max(loss, 0.0));
    if (rise)
      say(look, rise->step, Kind::Explosion, false,
          fmt::format("it exploded from {:.3g} to {:.3g}", rise->from, rise->to));
    check_size(look, values_, std::max(loss, 0.0), false);
    if (!ends_block || has_said(Kind::Explosion)) return;
    // Of several losses, one may rise or stand still because another falls, as in a GAN.
    const bool is_alone = !look.around.losses.has_rival(curve);
    if (rising_.extend(curve.has_risen(is_alone ? 2 : 20) || (is_alone && curve.has_lost_all()),
                       look.step) >= 2)
      say(look, curve.best().step, Kind::Rising, false,
          fmt::format("the loss has risen since then, from {:.3g} to {:.3g}", curve.best().mean,
                      curve.last().mean));
    if (is_alone && curve.looks() >= 30 * patience && curve.has_never_fallen() &&
        !has_said(Kind::Rising))
      say(look, first_step_, Kind::Stalled, false,
          fmt::format("the loss has not fallen since then, and is {:.3g}", curve.last().mean));
  }

  void check_size(const Look& look, Series& series, double size, bool is_gradient) {
    const bool can_climb = !is_gradient && look.reading.kind != Reading::Kind::Scalar;
    const Climb::Start* climb = can_climb ? series.climb.add(look.step, size) : nullptr;
    if (!series.trend.has_begun()) return series.trend.add(size);
    const char* what = is_gradient                                  ? "its gradient's RMS"
                       : look.reading.kind == Reading::Kind::Scalar ? "it"
                                                                    : "its RMS";
    if (const auto from = exploded_from(look, series.trend, size, is_gradient))
      say(look, look.step, Kind::Explosion, is_gradient,
          fmt::format("{} exploded from {:.3g} to {:.3g}", what, *from, size));
    if (climb != nullptr && size > 60 * climb->size &&
        size > (climb->is_late ? 0.25 : 50) * large_size(look))
      say(look, climb->step, Kind::Explosion, false,
          fmt::format("{} has grown since then, from {:.3g} to {:.3g}", what, climb->size, size));
    if (series.faint.length == 0) series.before = series.trend.recent_low();
    // Units that all die are said to be that.
    const bool can_vanish =
        !has_said(Kind::Vanishing) && (is_gradient || look.reading.dead_share() != 1.0);
    if (series.faint.extend(can_vanish && is_faint(look, series, size, is_gradient), look.step) >=
        (look.around.patience + 1) / 2) {
      const bool always_was = size > 1e-3 * series.trend.early();
      say(look, always_was ? first_step_ : series.faint.since, Kind::Vanishing, is_gradient,
          always_was
              ? fmt::format("{} is vanishing: {:.3g}, beside {:.3g} for the largest", what, size,
                            look.around.largest_gradient)
              : fmt::format("{} vanished from {:.3g} to {:.3g}", what, series.trend.early(), size));
    }
    series.trend.add(size);
  }

  static double large_size(const Look& look) {
    return look.reading.kind == Reading::Kind::Parameter ? 1 : 20;
  }

  /// What starts near zero grows by any factor in a healthy run, so it must also become large.
  static std::optional<double> exploded_from(const Look& look, const Trend& trend, double size,
                                             bool is_gradient) {
    const Reading::Kind kind = look.reading.kind;
    const bool is_scalar = !is_gradient && kind == Reading::Kind::Scalar;
    const bool is_loss = is_scalar && look.around.losses.has(look.reading.name);
    // An accuracy or a throughput starts from next to nothing.
    if (is_scalar && !is_loss &&
        (trend.is_young() || look.around.losses.is_term(look.reading.name, size)))
      return std::nullopt;
    const double large =
        is_gradient ? std::min(10 * look.around.gradients.settled(), 1.0) : large_size(look);
    if (size > large && size > (is_loss ? 10 : 100) * trend.settled()) return trend.settled();
    if (is_loss && !trend.is_young() && size > 100 * trend.settled()) return trend.settled();
    // A slow rise lifts the settled size with it. Other scalars may be counters.
    if (is_loss == is_scalar && size > 50 * large && size > 1e4 * trend.early())
      return trend.early();
    return std::nullopt;
  }

  /// The gradient of a bias before a norm is nothing but rounding.
  static bool is_only_rounding(const Look& look, const Trend& gradient) {
    const double share = look.reading.is_narrow ? 3e-2 : 1e-4;
    return !look.reading.is_matrix && gradient.early() < share * look.around.gradients.early();
  }

  static bool is_faint(const Look& look, const Series& series, double size, bool is_gradient) {
    const Surroundings& around = look.around;
    const double early = series.trend.early();
    const bool has_collapsed = size < 1e-4 * series.before && series.before > 1e-3 * early;
    if (!is_gradient) {
      const bool is_judged = look.reading.kind == Reading::Kind::Parameter
                                 ? look.reading.is_matrix
                                 : look.reading.kind == Reading::Kind::Activation;
      return is_judged && (has_collapsed || size < 1e-6 * early);
    }
    const bool is_parameter = look.reading.kind == Reading::Kind::Parameter;
    if (is_parameter && is_only_rounding(look, series.trend)) return false;
    const bool others_learn = around.largest_gradient > 1e-4 * around.gradients.early();
    const bool others_exploded = around.largest_gradient > 100 * around.gradients.early();
    if (is_parameter && others_learn && !others_exploded && size < 1e-6 * around.largest_gradient)
      return true;
    const std::optional<double> loss_left =
        has_collapsed || size < 1e-6 * early ? around.loss_left() : std::nullopt;
    if (has_collapsed && !(loss_left && *loss_left < 1e-3)) return true;
    return loss_left ? *loss_left >= 1 && size < 1e-6 * early : size > 0 && size < 1e-10 * early;
  }

  /// In a small batch many units are silent by chance, so the same ones must stay silent.
  void check_units(const Look& look) {
    const Reading& reading = look.reading;
    if (!first_dead_share_) first_dead_share_ = reading.dead_share();
    const double too_many =
        std::clamp(*first_dead_share_ + 0.25, 0.5, 0.75) * static_cast<double>(reading.units());
    const auto count = [&] { return std::count(still_silent_.begin(), still_silent_.end(), true); };
    if (still_silent_.size() != reading.silent.size()) still_silent_.clear();
    for (size_t i = 0; i < still_silent_.size(); ++i)
      still_silent_[i] = still_silent_[i] && reading.silent[i];
    if (static_cast<double>(count()) < too_many) {
      still_silent_ = reading.silent;
      dying_.length = silent_values_ = 0;
    }
    silent_values_ += value_count(reading.values->stats) / reading.units();
    // A model may drop units that it does not need.
    const LossCurve* loss = look.around.losses.main();
    if (dying_.extend(static_cast<double>(count()) >= too_many, look.step) >= 3 &&
        (silent_values_ >= 256 || dying_.length >= 32) &&
        (loss == nullptr || !loss->is_learning(look.around.patience)))
      say(look, dying_.since, Kind::DeadUnits, false,
          fmt::format("{} of {} units are dead", count(), reading.units()));
  }

  /// Equal statistics show that a parameter has not changed, without a copy of it. In 16 bits the
  /// few values near zero still move when all others are stuck, which barely shows in the moments.
  static bool has_changed(const Reading& reading, const Stats& first) {
    const Stats& stats = reading.values->stats;
    const double slack = reading.is_narrow ? first.stddev().value_or(0) : 0;
    return stats.min != first.min || stats.max != first.max ||
           magnitude(*stats.mean() - *first.mean()) > 1e-3 * slack ||
           magnitude(stats.stddev().value_or(0) - first.stddev().value_or(0)) > 3e-5 * slack;
  }

  /// A weight whose gradient has all but gone may stop by rounding, and one whose gradients are
  /// accumulated always pauses for a while.
  void check_still_changing(const Look& look) {
    const Reading& reading = look.reading;
    const Stats& stats = reading.values->stats;
    const auto mark = std::tuple(stats.min, stats.max, stats.mean(), stats.stddev());
    if (std::exchange(last_mark_, mark) != mark) {
      longest_pause_ = std::max(longest_pause_, std::exchange(still_.length, 0));
      changed_at_ = look.step;
      return;
    }
    const bool is_pushed = reading.gradient &&
                           *reading.gradient->rms() > 1e-3 * gradient_.trend.early() &&
                           !is_only_rounding(look, gradient_.trend);
    const bool has_learnt = look.around.loss_left().value_or(1) < 1e-3;
    if (is_pushed && !has_learnt &&
        still_.extend(true, look.step) >= std::max(2 * look.around.patience, 3 * longest_pause_))
      say(look, changed_at_, Kind::Unchanged, false,
          "it has a gradient, but is unchanged since then");
  }

  void check_learning(const Look& look) {
    const Reading& reading = look.reading;
    has_changed_ |= has_changed(reading, *first_stats_);
    if (has_changed_) check_still_changing(look);
    const int64_t patience = look.around.patience;
    const bool had_gradient = gradient_.trend.has_begun();
    if (had_gradient && reading.gradient) {
      starved_.length = 0;
      if (!has_changed_ && ++looks_with_gradient_ >= 2 * patience && !has_said(Kind::Vanishing) &&
          !is_only_rounding(look, gradient_.trend))
        say(look, first_step_, Kind::Unchanged, false,
            reading.is_narrow
                ? "it has a gradient, but has hardly changed: rounding may eat its updates"
                : "it has a gradient, but has never changed");
    } else if ((had_gradient ? look.around.largest_gradient > 0
                             : look.around.gradients.has_begun()) &&
               reading.failure.empty() && (had_gradient || reading.gradient || !has_changed_) &&
               starved_.extend(true, look.step) >= patience) {
      say(look, had_gradient ? starved_.since : first_step_, Kind::NoGradient, true,
          had_gradient       ? "it no longer gets a gradient"
          : reading.gradient ? "its gradient has always been zero"
                             : "it has never had a gradient");
    }
  }

  unsigned said_ = 0;
  unsigned said_broken_ = 0;
  bool is_broken_ = false;
  int64_t looks_ = 0;
  int64_t first_step_ = 0;
  Series values_;
  Series gradient_;
  Relapse relapse_;
  Streak rising_;

  std::optional<double> first_dead_share_;
  std::vector<bool> still_silent_;
  Streak dying_;
  /// How many values each of those units has had in the streak.
  int64_t silent_values_ = 0;

  std::optional<Stats> first_stats_;
  bool has_changed_ = false;
  int64_t looks_with_gradient_ = 0;
  Streak starved_;
  /// The range and the moments at the last look.
  std::tuple<std::optional<Number>, std::optional<Number>, std::optional<double>,
             std::optional<double>>
      last_mark_;
  int64_t changed_at_ = 0;
  Streak still_;
  int64_t longest_pause_ = 0;
};

LOVELY_END_DETAIL
