// Reduces a tensor on its device without any wait, for a caller that cannot keep the tensor. It
// takes all the precautions of Note [Rounds for floats] at once, and so more operators.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/reduce/aten/floats.hpp"
#include "lovely/detail/reduce/aten/widening.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/detail/storage/elements.hpp"

LOVELY_BEGIN_DETAIL

class OneRoundReduction {
 public:
  /// The edges of a histogram need twice the precision of the values.
  static bool can_count(const at::Tensor& t) {
    return t.is_floating_point() && t.scalar_type() != c10::kDouble && has_float64(t);
  }

  /// `t` holds real values.
  OneRoundReduction(const at::Tensor& t, bool with_histogram) : widening_(t, kUsualScratch) {
    widening_.for_each_stored_chunk(t, 2 * widening_.size() + 1, [&](const at::Tensor& chunk) {
      counts_.push_back(chunk.numel());
      add_rows(widening_(chunk));
    });
    if (with_histogram) rows_.push_back(edge_counts(t));
  }

  /// The small tensors on the device that hold the results.
  const Tensors& rows() const { return rows_; }

  /// From their copies on the host.
  Stats stats(const Tensors& rows) const {
    Stats total;
    for (size_t i = 0; i < counts_.size(); ++i)
      total = merge(
          total, chunk_stats(counts_[i], read_numbers(rows[2 * i]), read_numbers(rows[2 * i + 1])));
    if (rows.size() > 2 * counts_.size() && deserves_histogram(total)) {
      EdgeCounts above;
      for (const Number count : read_numbers(rows.back())) above.push_back(count.as<int64_t>());
      total.histogram = histogram_from(above, total);
    }
    return total;
  }

 private:
  bool is_integer() const { return widening_.dtype() == c10::kLong; }

  /// The moments are of offsets from the value in the range that is nearest to 0, which cannot
  /// overflow. They are scaled to at most 1, and then centered.
  void add_rows(const at::Tensor& x) {
    const c10::ScalarType real = is_integer() ? c10::kFloat : x.scalar_type();
    const at::Tensor range = is_integer() ? at::stack({x.min(), x.max()}) : finite_range(x);
    const at::Tensor zeros =
        x.eq(is_integer() ? widening_.widened_integer(Number(int64_t{0})) : 0).sum(real);
    const at::Tensor skipped = not_finite(x);
    const at::Tensor offsets = x.sub(range[1].clamp_max(0).maximum(range[0])).to(real);
    const at::Tensor spread = offsets.masked_fill_(skipped, 0).abs().max();
    const at::Tensor sum = offsets.div_(spread).sum();
    const at::Tensor center =
        is_integer() ? sum.div(x.numel()) : sum.div(range[2].neg().add_(x.numel()));
    const at::Tensor rest = offsets.sub_(center).masked_fill_(skipped, 0).sum();
    rows_.insert(rows_.end(),
                 {range, at::stack({zeros, spread, center, rest, offsets.mul_(offsets).sum()})});
  }

  /// Both the edges and the values are taken kBins times, since a division would round.
  at::Tensor edge_counts(const at::Tensor& t) const {
    Tensors ranges;
    for (size_t i = 0; i < rows_.size(); i += 2) ranges.push_back(rows_[i]);
    const at::Tensor all = at::stack(ranges, 1).to(c10::kDouble);
    constexpr auto kTimes = static_cast<double>(kBins);
    const at::Tensor steps = at::arange(1, kTimes, all.options()).unsqueeze(1);
    const at::Tensor edges =
        steps.mul(all[1].max()).add_(steps.neg().add_(kTimes).mul_(all[0].min()));
    Tensors counts;
    widening_.for_each_stored_chunk(t, 8 + 5 * kEdges, [&](const at::Tensor& chunk) {
      counts.push_back(
          widening_(chunk).to(c10::kDouble).mul_(kTimes).ge(edges).sum(1, false, c10::kInt));
    });
    return at::stack(counts).sum(0);
  }

  Stats chunk_stats(int64_t count, const std::vector<Number>& range,
                    const std::vector<Number>& row) const {
    Stats stats;
    stats.finite = count;
    stats.zeros = row[0].as<int64_t>();
    if (!is_integer()) {
      stats.finite -= range[2].as<int64_t>();
      stats.pos_inf = range[3].as<int64_t>();
      stats.neg_inf = range[4].as<int64_t>();
      stats.nan = count - stats.finite - inf_count(stats);
    }
    if (stats.finite == 0) return stats;
    const auto original = [&](Number x) {
      return is_integer() ? widening_.original_integer(x) : x;
    };
    const Number min = original(range[0]);
    const Number max = original(range[1]);
    set_range(stats, min, max);
    if (stats.min == stats.max) return stats;

    const Number origin = range[0].as<double>() > 0   ? min
                          : range[1].as<double>() < 0 ? max
                                                      : original(Number(int64_t{0}));
    const int scale = scale_for(min, max);
    const double spread = std::ldexp(row[1].as<double>(), scale);
    stats.moments = moments_around(
        scaled(exact_value(origin), scale) + DoubleDouble{row[2].as<double>() * spread, 0},
        row[3].as<double>() * spread, row[4].as<double>() * spread * spread, stats.finite, scale);
    return stats;
  }

  Widening widening_;
  /// The elements of each chunk.
  std::vector<int64_t> counts_;
  /// Two for each chunk, and then those of the histogram.
  Tensors rows_;
};

LOVELY_END_DETAIL
