// The hidden part of Stats.
#pragma once

namespace lovely::detail {

// Note [Moments]
// The sum has twice a double's precision, so two means near 2^62 or a few ulps apart still differ
// correctly when they merge. Values are first multiplied by 2^scale, which is 0 unless their
// squares would leave a double's range.
struct Moments {
  double sum_hi = 0;
  double sum_lo = 0;
  double squared_deviations = 0;
  int scale = 0;
};

}  // namespace lovely::detail
