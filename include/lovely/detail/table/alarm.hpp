// What a table's rows and its text agree on: which rows deserve attention, and the least width.
#pragma once

#include <algorithm>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr int kNarrowestTable = 40;

/// From the least to the most alarming.
enum class Alarm {
  None,
  /// All zeros, or no gradient where others have one. Either may be on purpose.
  Odd,
  /// NaN, Inf, or a tensor that cannot be read.
  Broken,
};

/// The worse of a tensor's and its gradient's.
inline Alarm alarm_of(const Summary& summary, bool expects_gradient) {
  if (summary.state == Summary::State::Unreadable || has_nan_or_inf(summary)) return Alarm::Broken;
  const bool is_odd =
      is_all_zeros(summary) || (expects_gradient && summary.grad_state == Summary::Grad::None);
  return std::max(is_odd ? Alarm::Odd : Alarm::None,
                  summary.grad ? alarm_of(*summary.grad, false) : Alarm::None);
}

LOVELY_END_DETAIL
