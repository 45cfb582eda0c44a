#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

namespace lovely::test {
namespace {

constexpr auto kInfinity = static_cast<Exact>(HUGE_VAL);

Exact absolute(Exact x) { return x < 0 ? -x : x; }

class Report {
 public:
  void expect(const char* what, Exact actual, Exact expected, Exact tolerance = 0) {
    if (absolute(actual - expected) <= tolerance) return;
    text_.precision(21);
    text_ << what << " is " << static_cast<long double>(actual) << ", not "
          << static_cast<long double>(expected) << "; ";
  }
  std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
};

void check_moments(Report& report, const Stats& stats, const std::vector<Exact>& finite,
                   Tolerances tolerances) {
  const auto count = static_cast<Exact>(finite.size());
  Exact offsets = 0;
  for (const Exact x : finite) offsets += x - finite[0];
  const Exact mean = finite[0] + offsets / count;
  Exact squares = 0;
  for (const Exact x : finite) squares += (x - mean) * (x - mean);
  const Exact stddev = count < 2 ? 0 : std::sqrt(static_cast<long double>(squares / (count - 1)));

  // A denormal result cannot be closer than the spacing of doubles.
  const Exact spacing = squares == 0 ? 0 : std::numeric_limits<double>::denorm_min();
  report.expect("mean", stats.mean().value_or(NAN), mean,
                tolerances.mean * std::max(absolute(mean), stddev) + spacing);
  report.expect("has stddev", stats.stddev().has_value(), count >= 2);
  if (stddev > DBL_MAX) {
    report.expect("stddev overflows", stats.stddev() > DBL_MAX, true);
  } else {
    report.expect("stddev", stats.stddev().value_or(0), stddev,
                  tolerances.stddev * stddev + spacing);
  }
}

void check_histogram(Report& report, const Histogram& bins, const std::vector<Exact>& finite,
                     Exact min, Exact max) {
  int64_t below = 0;
  for (size_t k = 1; k < bins.size(); ++k) {
    below += bins[k - 1];
    const Exact tenfold_edge = static_cast<Exact>(10 - k) * min + static_cast<Exact>(k) * max;
    // Far less than any dtype's spacing: it only forgives this sum's own rounding.
    const Exact slack = absolute(tenfold_edge) * 1e-28;
    const bool exact = tenfold_edge - static_cast<Exact>(k) * max == (10 - k) * min &&
                       tenfold_edge - (10 - k) * min == static_cast<Exact>(k) * max;
    int64_t surely = 0;
    int64_t perhaps = 0;
    for (const Exact x : finite) {
      const Exact distance = 10 * x - tenfold_edge;
      surely += distance < (exact ? 0 : -slack) ? 1 : 0;
      perhaps += distance < (exact ? 0 : slack) ? 1 : 0;
    }
    report.expect("count below an edge", below, std::clamp(below, surely, perhaps));
  }
  report.expect("histogram total", below + bins.back(), static_cast<Exact>(finite.size()));
}

}  // namespace

std::string differences(const Stats& stats, const std::vector<Exact>& values,
                        Tolerances tolerances) {
  const auto count = [&](Exact x) { return std::count(values.begin(), values.end(), x); };
  std::vector<Exact> finite;
  std::copy_if(values.begin(), values.end(), std::back_inserter(finite),
               [](Exact x) { return absolute(x) <= DBL_MAX; });
  Report report;
  report.expect("finite", stats.finite, static_cast<Exact>(finite.size()));
  report.expect("pos_inf", stats.pos_inf, count(kInfinity));
  report.expect("neg_inf", stats.neg_inf, count(-kInfinity));
  report.expect("nan", stats.nan,
                std::count_if(values.begin(), values.end(), [](Exact x) { return x != x; }));
  report.expect("zeros", stats.zeros, count(0));
  report.expect("has a range", stats.min && stats.max, !finite.empty());
  if (finite.empty() || !stats.min || !stats.max) return report.text();

  const auto [min, max] = std::minmax_element(finite.begin(), finite.end());
  report.expect("min", stats.min->as<Exact>(), *min);
  report.expect("max", stats.max->as<Exact>(), *max);
  check_moments(report, stats, finite, tolerances);
  report.expect("has a histogram", stats.histogram.has_value(), finite.size() > 50 && *min != *max);
  if (stats.histogram) check_histogram(report, *stats.histogram, finite, *min, *max);
  return report.text();
}

}  // namespace lovely::test
