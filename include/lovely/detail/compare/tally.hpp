// Judges pairs of values against a tolerance.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/numeric/double_double.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

inline void check_tolerance(const Tolerance& tolerance) {
  for (const auto& [name, value] :
       {std::pair{"rtol", tolerance.rtol}, std::pair{"atol", tolerance.atol}}) {
    LOVELY_ENSURE_VALUE(!value || (!is_nan(*value) && *value >= 0), "lovely::compare: ", name,
                        " must be at least 0, but got ", *value);
  }
}

/// The rtol and atol of torch.testing.assert_close.
inline std::pair<double, double> default_tolerance(const Dtype& dtype) {
  switch (dtype.family == Family::Quantized ? Scalar::F32 : dtype.scalar) {
    case Scalar::F16:
      return {1e-3, 1e-5};
    case Scalar::BF16:
      return {1.6e-2, 1e-5};
    case Scalar::F32:
      return {1.3e-6, 1e-5};
    case Scalar::F64:
      return {1e-7, 1e-7};
    default:
      return {0, 0};
  }
}

/// A Euclidean norm that neither overflows nor underflows: huge and tiny terms are summed apart.
class Norm {
 public:
  /// `x` is a quarter of the term's magnitude if `is_quartered`.
  void add(double x, bool is_quartered) {
    if (x > 0x1p400) {
      const double scaled = x * (is_quartered ? 0x1p-598 : 0x1p-600);
      huge_ += scaled * scaled;
      return;
    }
    if (is_quartered) x *= 4;
    (x < 0x1p-400 ? tiny_ : plain_) += x < 0x1p-400 ? (x * 0x1p600) * (x * 0x1p600) : x * x;
  }
  void add_squares(double squares) { plain_ += squares; }
  void add(const Norm& other) {
    huge_ += other.huge_;
    plain_ += other.plain_;
    tiny_ += other.tiny_;
  }

  /// This norm over another; 0 only if this one is.
  double over(const Norm& other) const {
    const auto [ours, our_exponent] = root();
    const auto [theirs, their_exponent] = other.root();
    return ours == 0
               ? 0
               : std::max(std::ldexp(ours / theirs, our_exponent - their_exponent), 0x1p-1074);
  }

 private:
  /// As a factor and a power of two.
  std::pair<double, int> root() const {
    if (huge_ > 0) return {std::sqrt(huge_ + std::ldexp(plain_, -1200)), 600};
    if (plain_ > 0) return {std::sqrt(plain_ + std::ldexp(tiny_, -1200)), 0};
    return {std::sqrt(tiny_), -600};
  }

  double huge_ = 0;
  double plain_ = 0;
  double tiny_ = 0;
};

/// What is known of a sequence of pairs.
struct PairTally {
  struct Worst {
    /// Negative while no pair differs.
    double error = -1;
    int64_t index = 0;
  };

  int64_t count = 0;
  int64_t finite_mismatches = 0;
  int64_t nan_mismatches = 0;
  int64_t inf_mismatches = 0;
  /// The absolute and the relative error: among the finite mismatches, or if there are none, among
  /// all finite pairs that differ. The first of equal errors stands.
  std::array<Worst, 2> worst;
  /// Over the finite pairs.
  Norm error;
  Norm expected;

  /// Appends the pairs that follow. Returns for each kind of error whether the worst is among them.
  std::array<bool, 2> append(const PairTally& next) {
    std::array<bool, 2> is_taken{};
    for (size_t kind = 0; kind < 2; ++kind) {
      const bool is_alike = (finite_mismatches > 0) == (next.finite_mismatches > 0);
      is_taken[kind] =
          is_alike ? next.worst[kind].error > worst[kind].error : next.finite_mismatches > 0;
      if (is_taken[kind]) worst[kind] = {next.worst[kind].error, count + next.worst[kind].index};
    }
    count += next.count;
    finite_mismatches += next.finite_mismatches;
    nan_mismatches += next.nan_mismatches;
    inf_mismatches += next.inf_mismatches;
    error.add(next.error);
    expected.add(next.expected);
    return is_taken;
  }
};

/// The tally of what a vector kernel or a device found. Its worst errors are given the index 0.
inline PairTally tally_of(const PairBlock& block, int64_t count) {
  PairTally tally{
      count, block.finite_mismatches, block.nan_mismatches, block.inf_mismatches, {}, {}, {}};
  if (block.worst_absolute > 0) tally.worst = {{{block.worst_absolute}, {block.worst_relative}}};
  tally.error.add_squares(block.error_squares);
  tally.expected.add_squares(block.expected_squares);
  return tally;
}

/// Whether plain arithmetic was right for a block: no square is beyond 2^±`range`, and every value
/// is below `exact_below`.
inline bool is_in_range(const PairBlock& block, int range, double exact_below) {
  const auto fits = [&](double largest, double squares) {
    return squares < power_of_two(range) && (largest == 0 || squares > power_of_two(-range));
  };
  return fits(block.worst_absolute, block.error_squares) &&
         fits(block.largest_expected, block.expected_squares) &&
         block.largest_expected + std::sqrt(block.error_squares) < exact_below;
}

/// Right for any two values, but slow.
inline PairTally tally_of(const Value& actual, const Value& expected, const Closeness& closeness) {
  PairTally tally;
  tally.count = 1;
  const auto any_part = [](const Value& value, auto test) {
    return test(value.real.as<double>()) || test(value.imag.value_or(0));
  };
  const auto nan = [](double x) { return is_nan(x); };
  const auto not_finite = [](double x) { return !is_finite(x); };
  const bool is_equal =
      actual.real == expected.real && actual.imag.value_or(0) == expected.imag.value_or(0);
  if (any_part(actual, not_finite) || any_part(expected, not_finite)) {
    if (is_equal || (closeness.equal_nan && any_part(actual, nan) && any_part(expected, nan)))
      return tally;
    ++(any_part(actual, nan) || any_part(expected, nan) ? tally.nan_mismatches
                                                        : tally.inf_mismatches);
    return tally;
  }

  // Huge values are judged at a quarter of their size, so that no distance overflows.
  const auto huge = [](double x) { return magnitude(x) > 0x1p1000; };
  const int scale = any_part(actual, huge) || any_part(expected, huge) ? -2 : 0;
  const double unit = power_of_two(scale);
  const auto distance = [](double real, double imaginary) {
    return imaginary == 0 ? magnitude(real) : complex_magnitude(real, imaginary);
  };
  // This needs extra precision, since two 64-bit integers can round to the same double.
  const DoubleDouble a = scaled(exact_value(actual.real), scale);
  const DoubleDouble b = scaled(exact_value(expected.real), scale);
  const double b_imag = expected.imag.value_or(0) * unit;
  const double error = distance((a - b).hi, actual.imag.value_or(0) * unit - b_imag);
  const double size = distance(b.hi, b_imag);
  const double limit = closeness.atol * unit + closeness.rtol * size;
  tally.finite_mismatches = error > limit || (limit == 0 && !is_equal) ? 1 : 0;
  if (!is_equal) tally.worst = {{{error / unit}, {error / size}}};
  tally.error.add(error, scale != 0);
  tally.expected.add(size, scale != 0);
  return tally;
}

LOVELY_END_DETAIL
