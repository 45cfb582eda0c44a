// One chunk of floats, reduced by ATen operators to a row of numbers.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/memory/chunks.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Only float64 data is worked on in float64, which some devices lack. Float32 is accurate enough
/// because offsets are taken from the float nearest to the mean, so nothing cancels, and are
/// divided by the range, so nothing overflows or underflows.
struct FloatChunk {
  enum Column { Finite, PosInf, NegInf, Zeros, Min, Max, Shrink, Origin, Unit, Sum, Squares, End };

  /// `x` has at most 2^24 elements, so that a float holds its counts exactly.
  static at::Tensor row(const at::Tensor& x) {
    const auto count = [&](const at::Tensor& mask) { return mask.sum(x.scalar_type()); };
    const at::Tensor skipped = x.abs().lt(infinity()).logical_not();
    Tensors row(End);
    row[Finite] = count(skipped).neg().add(x.numel());
    row[PosInf] = count(x.eq(infinity()));
    row[NegInf] = count(x.eq(-infinity()));
    row[Zeros] = count(x.eq(0));
    row[Min] = x.masked_fill(skipped, infinity()).min();
    row[Max] = x.masked_fill(skipped, -infinity()).max();
    // Large values are halved, so that the range is finite.
    const at::Tensor large = row[Min].abs().maximum(row[Max].abs()).gt(1);
    row[Shrink] = large.to(x.scalar_type()).mul(-0.5).add(1);

    const at::Tensor low = row[Min].mul(row[Shrink]);
    row[Unit] = row[Max].mul(row[Shrink]).sub(low);
    const auto offsets = [&](const at::Tensor& origin) {
      return x.mul(row[Shrink]).sub_(origin).div_(row[Unit]).masked_fill_(skipped, 0);
    };
    row[Origin] = offsets(low).sum().div(row[Finite]).mul(row[Unit]).add(low);
    const at::Tensor centered = offsets(row[Origin]);
    row[Sum] = centered.sum();
    row[Squares] = centered.mul(centered).sum();
    return at::stack(row);
  }

  static Stats stats(const Number* row, int64_t count) {
    Stats stats;
    stats.finite = row[Finite].as<int64_t>();
    stats.pos_inf = row[PosInf].as<int64_t>();
    stats.neg_inf = row[NegInf].as<int64_t>();
    stats.nan = count - stats.finite - stats.pos_inf - stats.neg_inf;
    stats.zeros = row[Zeros].as<int64_t>();
    if (stats.finite == 0) return stats;
    set_range(stats, row[Min], row[Max]);
    if (stats.min == stats.max) return stats;

    const int scale = scale_for(row[Min], row[Max]);
    const double factor = power_of_two(scale) / row[Shrink].as<double>();
    const double unit = row[Unit].as<double>() * factor;
    stats.moments =
        moments_around({row[Origin].as<double>() * factor, 0}, row[Sum].as<double>() * unit,
                       row[Squares].as<double>() * unit * unit, stats.finite, scale);
    return stats;
  }
};

LOVELY_END_DETAIL
