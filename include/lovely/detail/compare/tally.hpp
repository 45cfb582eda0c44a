// Judges pairs of values against a tolerance.
#pragma once

#include <c10/util/Exception.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/double_double.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/compare.hpp"

LOVELY_BEGIN_DETAIL

inline void check_tolerance(const Tolerance& tolerance) {
  for (const auto& [name, value] :
       {std::pair{"rtol", tolerance.rtol}, std::pair{"atol", tolerance.atol}}) {
    TORCH_CHECK_VALUE(!value || (!is_nan(*value) && *value >= 0), "lovely::compare: ", name,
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

/// Takes pairs of values in row-major order, and keeps the counts and the worst.
class PairTally {
 public:
  PairTally(Comparison& result, bool equal_nan) : result_(result), equal_nan_(equal_nan) {}

  void add(const Value& actual, const Value& expected) {
    const int64_t index = result_.compared++;
    const auto any_part = [](const Value& value, auto test) {
      return test(value.real.as<double>()) || test(value.imag.value_or(0));
    };
    const auto nan = [](double x) { return is_nan(x); };
    const auto not_finite = [](double x) { return !is_finite(x); };
    if (actual.real == expected.real && actual.imag.value_or(0) == expected.imag.value_or(0))
      return;
    if (any_part(actual, not_finite) || any_part(expected, not_finite)) {
      if (equal_nan_ && any_part(actual, nan) && any_part(expected, nan)) return;
      ++result_.mismatches;
      ++(any_part(actual, nan) || any_part(expected, nan) ? result_.nan_mismatches
                                                          : result_.inf_mismatches);
      return;
    }
    // Huge values are judged at a quarter of their size, so that no distance overflows.
    const auto huge = [](double x) { return magnitude(x) > 0x1p1000; };
    const int scale = any_part(actual, huge) || any_part(expected, huge) ? -2 : 0;
    const double unit = power_of_two(scale);
    // This needs extra precision, since two 64-bit integers can round to the same double.
    const DoubleDouble a = scaled(exact_value(actual.real), scale);
    const DoubleDouble b = scaled(exact_value(expected.real), scale);
    const double b_imag = expected.imag.value_or(0) * unit;
    const double error = distance((a - b).hi, actual.imag.value_or(0) * unit - b_imag);
    const double size = distance(b.hi, b_imag);
    const bool mismatch =
        error > result_.atol * unit + (size > 0 && result_.rtol > 0 ? result_.rtol * size : 0);
    if (mismatch && !has_finite_mismatch_)
      result_.worst_absolute = result_.worst_relative = std::nullopt;
    has_finite_mismatch_ |= mismatch;
    result_.mismatches += mismatch ? 1 : 0;
    if (mismatch != has_finite_mismatch_) return;
    const auto keep = [&](std::optional<Comparison::Difference>& worst, double amount) {
      if (!worst || amount > worst->error) worst = {amount, {index}, actual, expected};
    };
    keep(result_.worst_absolute, error / unit);
    keep(result_.worst_relative, error / size);
  }

 private:
  static double distance(double real, double imaginary) {
    return imaginary == 0 ? magnitude(real) : complex_magnitude(real, imaginary);
  }

  Comparison& result_;
  bool equal_nan_;
  bool has_finite_mismatch_ = false;
};

LOVELY_END_DETAIL
