// The exact reference: statistics by their definitions, in 113-bit arithmetic.
#pragma once

#include <cfloat>
#include <string>
#include <vector>

#include "lovely/stats.hpp"

namespace lovely::test {

#if LDBL_MANT_DIG >= 113
using Exact = long double;
#else
using Exact = __float128;
#endif

struct Tolerances {
  /// Of max(|mean|, deviation).
  double mean;
  /// Of the deviation.
  double stddev;
};

inline constexpr Tolerances kTight{1e-10, 1e-10};
inline constexpr Tolerances kLoose{1e-6, 1e-5};

/// Compare with this, not empty(), so that a failure shows the differences.
inline const std::string kNone;

/// Every way in which `stats` differs from the truth about `values`; empty if it is right.
std::string differences(const Stats& stats, const std::vector<Exact>& values,
                        Tolerances tolerances = kTight);

}  // namespace lovely::test
