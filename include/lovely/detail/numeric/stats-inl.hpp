// The definitions of what lovely/stats.hpp declares.
#pragma once

#include <optional>

#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/stats.hpp"

namespace lovely {

LOVELY_API std::optional<double> Stats::mean() const {
  if (finite < 1) return std::nullopt;
  const detail::DefaultFloatEnvironment environment;
  return min && min == max ? min->as<double>() : detail::mean_of(moments, finite);
}

LOVELY_API std::optional<double> Stats::stddev() const {
  if (finite < 2) return std::nullopt;
  const detail::DefaultFloatEnvironment environment;
  return min == max ? 0.0 : detail::stddev_of(moments, finite);
}

LOVELY_API Stats merge(const Stats& a, const Stats& b) {
  Stats both = a.finite > 0 ? a : b;
  both.finite = a.finite + b.finite;
  both.nan = a.nan + b.nan;
  both.pos_inf = a.pos_inf + b.pos_inf;
  both.neg_inf = a.neg_inf + b.neg_inf;
  both.zeros = a.zeros + b.zeros;
  if (!a.min || !a.max || !b.min || !b.max) return both;

  const detail::DefaultFloatEnvironment environment;
  if (detail::is_less(*b.min, *a.min)) both.min = b.min;
  if (detail::is_less(*a.max, *b.max)) both.max = b.max;
  both.moments = detail::merge_moments(a.moments, a.finite, b.moments, b.finite,
                                       detail::scale_for(*both.min, *both.max));
  if (both.histogram && b.histogram && a.min == b.min && a.max == b.max) {
    for (size_t bin = 0; bin < b.histogram->size(); ++bin) {
      (*both.histogram)[bin] += (*b.histogram)[bin];
    }
  } else {
    both.histogram.reset();
  }
  return both;
}

}  // namespace lovely
