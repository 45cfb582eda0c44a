// Decides what is an event. docs/watching.md states these rules for users.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/ascii.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/watch/reading.hpp"
#include "lovely/detail/watch/trend.hpp"
#include "lovely/types/watch.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_named_loss(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.find("loss") != std::string::npos && lower.find("scale") == std::string::npos;
}

/// What the rest of the run tells about one tensor. Gradients also shrink because a model has
/// learnt, but then they all do, and the loss with them.
struct Surroundings {
  int64_t patience;
  /// The largest RMS among the gradients of this call, and the trend of that over all calls.
  double largest_gradient = 0;
  Trend gradients = {};
  /// The latest loss over the first one, if one is watched.
  std::optional<double> loss_left = std::nullopt;
};

/// The rules for one name.
class Rules {
 public:
  /// Appends what this look has shown for the first time.
  void check(int64_t step, const Reading& reading, const Surroundings& around,
             std::vector<WatchEvent>& events) {
    const Look look{step, reading, around, events};
    if (looks_++ == 0) first_step_ = step;
    check_finite(look, reading.values, false);
    check_finite(look, reading.gradient, true);
    // Once a tensor is broken, the size of what is left of it means nothing.
    if (has_said(Kind::NotFinite) || reading.kind == Reading::Kind::Stored || !reading.is_float)
      return;
    if (!reading.silent.empty()) check_units(look);
    if (reading.gradient) check_size(look, gradient_, *reading.gradient->rms(), true);
    if (reading.kind == Reading::Kind::Scalar && is_named_loss(reading.name)) {
      check_loss(look);
    } else if (reading.kind != Reading::Kind::Parameter ||
               reading.name.find("bias") == std::string::npos) {
      // A bias is left out, since it starts near zero and takes whatever offset the data has.
      check_size(look, values_, *reading.values->rms(), false);
    }
    if (reading.kind == Reading::Kind::Parameter && reading.requires_gradient) check_learning(look);
  }

 private:
  using Kind = WatchEvent::Kind;

  struct Look {
    int64_t step;
    const Reading& reading;
    const Surroundings& around;
    std::vector<WatchEvent>& events;
  };

  struct Series {
    Trend trend;
    Streak faint;
    /// The size before it became faint.
    double before = 0;
  };

  bool has_said(Kind kind) const { return (said_ >> static_cast<unsigned>(kind) & 1U) != 0; }

  void say(const Look& look, int64_t step, Kind kind, bool is_gradient, std::string message) {
    if (has_said(kind)) return;
    said_ |= 1U << static_cast<unsigned>(kind);
    look.events.push_back({look.reading.name, step, kind, is_gradient, std::move(message)});
  }

  void check_finite(const Look& look, const std::optional<Measure>& measure, bool is_gradient) {
    if (!measure || !has_nan_or_inf(measure->stats) || has_said(Kind::NotFinite)) return;
    const Stats& stats = measure->stats;
    const char* what = !has_inf(stats) ? "NaN" : has_nan(stats) ? "NaN or Inf" : "Inf";
    say(look, look.step, Kind::NotFinite, is_gradient,
        value_count(stats) == 1
            ? fmt::format("{} is {}", is_gradient ? "its gradient" : "it", what)
            : fmt::format("{} in {} of {} values{}", what, value_count(stats) - stats.finite,
                          value_count(stats), is_gradient ? " of its gradient" : ""));
  }

  /// A loss that falls below zero is doing well.
  void check_loss(const Look& look) {
    const double loss = *look.reading.level();
    if (const auto rise = relapse_.add(look.step, loss))
      say(look, rise->step, Kind::Explosion, false,
          fmt::format("it exploded from {:.3g} to {:.3g}", rise->from, rise->to));
    check_size(look, values_, std::max(loss, 0.0), false);
  }

  void check_size(const Look& look, Series& series, double size, bool is_gradient) {
    if (!series.trend.has_begun()) return series.trend.add(size);
    const char* what = is_gradient                                  ? "its gradient's RMS"
                       : look.reading.kind == Reading::Kind::Scalar ? "it"
                                                                    : "its RMS";
    if (const auto from = exploded_from(look, series.trend, size, is_gradient))
      say(look, look.step, Kind::Explosion, is_gradient,
          fmt::format("{} exploded from {:.3g} to {:.3g}", what, *from, size));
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

  /// What starts near zero grows by any factor in a healthy run, so it must also become large.
  static std::optional<double> exploded_from(const Look& look, const Trend& trend, double size,
                                             bool is_gradient) {
    const Reading::Kind kind = look.reading.kind;
    const bool is_scalar = !is_gradient && kind == Reading::Kind::Scalar;
    const bool is_loss = is_scalar && is_named_loss(look.reading.name);
    // An accuracy or a throughput starts from next to nothing.
    if (is_scalar && !is_loss && trend.is_young()) return std::nullopt;
    const double large = is_gradient ? std::min(10 * look.around.gradients.settled(), 1.0)
                         : kind == Reading::Kind::Parameter ? 1
                                                            : 20;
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
      return is_judged && !is_named_loss(look.reading.name) &&
             (has_collapsed || size < 1e-6 * early);
    }
    const bool is_parameter = look.reading.kind == Reading::Kind::Parameter;
    if (is_parameter && is_only_rounding(look, series.trend)) return false;
    const bool others_learn = around.largest_gradient > 1e-4 * around.gradients.early();
    const bool others_exploded = around.largest_gradient > 100 * around.gradients.early();
    if (is_parameter && others_learn && !others_exploded && size < 1e-6 * around.largest_gradient)
      return true;
    if (has_collapsed && !(around.loss_left && *around.loss_left < 1e-3)) return true;
    return around.loss_left ? *around.loss_left >= 1 && size < 1e-6 * early
                            : size > 0 && size < 1e-10 * early;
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
    if (dying_.extend(static_cast<double>(count()) >= too_many, look.step) >= 3 &&
        (silent_values_ >= 256 || dying_.length >= 32))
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

  void check_learning(const Look& look) {
    const Reading& reading = look.reading;
    if (!first_stats_) first_stats_ = reading.values->stats;
    has_changed_ |= has_changed(reading, *first_stats_);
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
               reading.failure.empty() && starved_.extend(true, look.step) >= patience) {
      say(look, had_gradient ? starved_.since : first_step_, Kind::NoGradient, true,
          had_gradient       ? "it no longer gets a gradient"
          : reading.gradient ? "its gradient has always been zero"
                             : "it has never had a gradient");
    }
  }

  unsigned said_ = 0;
  int64_t looks_ = 0;
  int64_t first_step_ = 0;
  Series values_;
  Series gradient_;
  Relapse relapse_;

  std::optional<double> first_dead_share_;
  std::vector<bool> still_silent_;
  Streak dying_;
  /// How many values each of those units has had in the streak.
  int64_t silent_values_ = 0;

  std::optional<Stats> first_stats_;
  bool has_changed_ = false;
  int64_t looks_with_gradient_ = 0;
  Streak starved_;
};

LOVELY_END_DETAIL
