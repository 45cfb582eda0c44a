// Judges a chunk of pairs by ATen operators, on the device that both tensors are on.
#pragma once

#include <ATen/ops/div.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "lovely/detail/compare/tally.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/devices.hpp"
#include "lovely/detail/libtorch/types.hpp"
#include "lovely/detail/storage/chunks.hpp"

LOVELY_BEGIN_DETAIL

class DeviceJudge {
 public:
  /// The samples have the dtypes and the device of all chunks.
  DeviceJudge(const at::Tensor& actual, const at::Tensor& expected, const Closeness& closeness)
      : closeness_(closeness),
        is_double_(has_float64(actual)),
        is_complex_(actual.is_complex() || expected.is_complex()) {
    for (const at::Tensor* t : {&actual, &expected}) {
      if (!is_floating(dtype_of(*t).scalar)) exact_below_ = is_double_ ? 0x1p53 : 0x1p24;
    }
  }

  /// Unless `is_masked`, a value that is not finite spoils the row.
  at::Tensor row(const at::Tensor& actual, const at::Tensor& expected, bool is_masked) const {
    const c10::ScalarType real = is_double_ ? c10::kDouble : c10::kFloat;
    const auto widened = [&](const at::Tensor& t) {
      return t.new_empty(t.sizes(), is_complex_ ? c10::toComplexType(real) : real)
          .copy_(t)
          .view(-1);
    };
    at::Tensor error = widened(actual);
    at::Tensor size = widened(expected);
    const Tensors counts = is_masked ? count_and_clear(error, size, real) : Tensors();
    error.sub_(size);
    for (at::Tensor* t : {&error, &size}) *t = is_complex_ ? t->abs() : t->abs_();
    const at::Tensor is_close =
        error.le(size.mul(in_range(closeness_.rtol)).add_(in_range(closeness_.atol)));
    Tensors row{is_close.sum(real), size.max(), at::linalg_vector_norm(error),
                at::linalg_vector_norm(size)};
    // Close pairs compete for the worst error only if all are close.
    error.masked_fill_(is_close.logical_and(row[0].lt(error.numel())), 0);
    at::div_out(size, error, size).masked_fill_(error.eq(0), 0);
    for (const at::Tensor& errors : {error, size}) {
      const auto [worst, index] = errors.max(0);
      row.insert(row.end(), {worst, index.to(real)});
    }
    row.insert(row.end(), counts.begin(), counts.end());
    return at::stack(row);
  }

  /// Empty if the row is spoiled, or the values are beyond the device's arithmetic.
  std::optional<PairTally> tally(const std::vector<Number>& row, int64_t count) const {
    const auto at = [&](size_t index) { return row[index].as<double>(); };
    const auto count_at = [&](size_t index) {
      return index < row.size() ? row[index].as<int64_t>() : 0;
    };
    const PairBlock block{count - count_at(0), count_at(8),  count_at(9), at(4), at(6), at(1),
                          at(2) * at(2),       at(3) * at(3)};
    if (!is_in_range(block, is_double_ ? 800 : 80, exact_below_)) return std::nullopt;
    PairTally tally = tally_of(block, count);
    tally.worst[0].index = count_at(5);
    tally.worst[1].index = count_at(7);
    return tally;
  }

 private:
  /// Counts the mismatches of NaN and of Inf, and makes all pairs with either a pair of zeros.
  Tensors count_and_clear(const at::Tensor& a, const at::Tensor& e, c10::ScalarType real) const {
    const at::Tensor skipped = a.isfinite().logical_and(e.isfinite()).logical_not();
    const at::Tensor has_nan = a.isnan().logical_or(e.isnan());
    Tensors counts{(closeness_.equal_nan ? a.isnan().logical_xor(e.isnan()) : has_nan).sum(real),
                   skipped.logical_xor(has_nan).logical_and(a.ne(e)).sum(real)};
    a.masked_fill_(skipped, 0);
    e.masked_fill_(skipped, 0);
    return counts;
  }

  double in_range(double tolerance) const {
    return std::min(tolerance, range_of(is_double_ ? Scalar::F64 : Scalar::F32).largest);
  }

  Closeness closeness_;
  bool is_double_;
  bool is_complex_;
  double exact_below_ = infinity();
};

LOVELY_END_DETAIL
