// Compares the values of two tensors. Included by compare.hpp, after its types.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/format/line.hpp"
#include "lovely/detail/source/open.hpp"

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
    const auto any_part = [](const Value& it, auto test) {
      return test(it.real.as<double>()) || test(it.imag.value_or(0));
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
    // With extra precision, since two 64-bit integers can round to the same double.
    const DoubleDouble a = exact_value(actual.real);
    const DoubleDouble b = exact_value(expected.real);
    const double real = is_finite(a.hi - b.hi) ? (a - b).hi : infinity();
    const double error = distance(real, actual.imag.value_or(0) - expected.imag.value_or(0));
    const double size = distance(b.hi, expected.imag.value_or(0));
    const bool mismatch =
        error > result_.atol + (size > 0 && result_.rtol > 0 ? result_.rtol * size : 0);
    if (mismatch && !has_finite_mismatch_)
      result_.worst_absolute = result_.worst_relative = std::nullopt;
    has_finite_mismatch_ |= mismatch;
    result_.mismatches += mismatch ? 1 : 0;
    if (mismatch != has_finite_mismatch_) return;
    const auto keep = [&](std::optional<Comparison::Difference>& worst, double amount) {
      if (!worst || amount > worst->error) worst = {amount, {index}, actual, expected};
    };
    keep(result_.worst_absolute, error);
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

inline void tally_dense(PairTally& tally, const DenseSource& actual, const DenseSource& expected) {
  std::vector<Value> held;
  actual.for_each_chunk_with(expected, [&](const Source& ours, const Source& theirs) {
    held.clear();
    ours.for_each_value([&](const Value& value) { held.push_back(value); });
    size_t next = 0;
    theirs.for_each_value([&](const Value& value) { tally.add(held[next++], value); });
  });
}

/// Holds the nonzero values of `held`, and streams the other's. `add` takes them in that order.
template <class Add>
void pair_up(const Source& held, const Source& streamed, Add add) {
  std::vector<std::pair<int64_t, Value>> nonzero;
  Value zero;
  int64_t index = 0;
  held.for_each_value([&](const Value& value) {
    if (is_zero(value.real.as<double>()) && is_zero(value.imag.value_or(0))) {
      zero = value;
    } else {
      nonzero.emplace_back(index, value);
    }
    ++index;
  });
  auto next = nonzero.begin();
  index = 0;
  streamed.for_each_value([&](const Value& value) {
    add(next != nonzero.end() && next->first == index ? (next++)->second : zero, value);
    ++index;
  });
}

inline std::string why_without_values(const char* side, const Summary& facts) {
  const std::string state = LineWriter(Options{}, Theme::blank()).state(facts);
  return state.empty() || facts.state == Summary::State::Empty ? "" : side + (" is " + state);
}

inline void tally_values(Comparison& result, const Classified& actual, const Classified& expected,
                         bool equal_nan) {
  const RawOperatorScope raw;
  const std::unique_ptr<Source> ours = open_source(actual);
  const std::unique_ptr<Source> theirs = open_source(expected);
  if (ours->value_shapes() != theirs->value_shapes()) {
    result.problem = "the shapes of the components or of the packed values differ";
    return;
  }
  PairTally tally(result, equal_nan);
  const auto* dense_ours = dynamic_cast<const DenseSource*>(ours.get());
  const auto* dense_theirs = dynamic_cast<const DenseSource*>(theirs.get());
  if (dense_ours != nullptr && dense_theirs != nullptr) {
    tally_dense(tally, *dense_ours, *dense_theirs);
  } else if (dense_ours == nullptr) {
    pair_up(*ours, *theirs, [&](const Value& a, const Value& b) { tally.add(a, b); });
  } else {
    pair_up(*theirs, *ours, [&](const Value& b, const Value& a) { tally.add(a, b); });
  }
  if (actual.kind == Kind::Nested || result.compared != actual.facts.numel) return;
  for (auto* worst : {&result.worst_absolute, &result.worst_relative}) {
    if (*worst) (*worst)->index = unravel((*worst)->index[0], actual.facts.shape);
  }
}

/// All of a Comparison but the summaries.
inline Comparison compare_values(const at::Tensor& actual, const at::Tensor& expected,
                                 const Tolerance& tolerance) {
  Comparison result;
  if (!actual.defined() && !expected.defined()) return result;
  const QuietScope quiet;
  const Classified ours = classify(actual);
  const Classified theirs = classify(expected);
  result.problem = why_without_values("actual", ours.facts);
  if (result.problem.empty()) result.problem = why_without_values("expected", theirs.facts);
  if (!result.problem.empty()) return result;
  if (ours.facts.shape != theirs.facts.shape || ours.facts.numel != theirs.facts.numel) {
    result.problem =
        "the shape is " + shape_text(ours.facts.shape) + ", not " + shape_text(theirs.facts.shape);
    return result;
  }
  if (tolerance.check_dtype && ours.facts.dtype != theirs.facts.dtype) {
    result.problem = "the dtype is " + ours.facts.dtype + ", not " + theirs.facts.dtype;
  }
  const auto [rtol, atol] =
      std::max(default_tolerance(dtype_of(actual)), default_tolerance(dtype_of(expected)));
  result.rtol = tolerance.rtol.value_or(rtol);
  result.atol = tolerance.atol.value_or(atol);
  Summary failure;
  if (ours.facts.numel != 0 &&
      !attempt(failure, [&] { tally_values(result, ours, theirs, tolerance.equal_nan); })) {
    result.problem = why_without_values("a tensor", failure);
  }
  return result;
}

LOVELY_END_DETAIL
