// How far one tensor is from another: as a whole, and in each row, column and slice.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/layouts.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/storage/access.hpp"

LOVELY_BEGIN_DETAIL

/// Sums of squares: of the differences, and of the expected values.
struct Squares {
  double error = 0;
  double size = 0;

  void add(double difference, double expected) {
    error += difference * difference;
    size += expected * expected;
  }
  void operator+=(const Squares& other) {
    error += other.error;
    size += other.size;
  }
  double relative(double least_size = 0) const {
    return error == 0 ? 0 : std::sqrt(error / std::max(size, least_size));
  }
};

/// The lower one of an even count; 0 if there are none.
inline double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto median = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) / 2);
  std::nth_element(values.begin(), median, values.end());
  return *median;
}

/// Of those that are not zero; 0 if all are.
inline double median_size(const std::vector<Squares>& all) {
  std::vector<double> sizes;
  for (const Squares& part : all) {
    if (part.size > 0) sizes.push_back(part.size);
  }
  return median_of(std::move(sizes));
}

/// A row, or all the values with one index along an axis.
struct Part {
  static constexpr int kRow = -1;
  int axis;
  int64_t index;
  int64_t count;
  double error;
};

struct Difference {
  /// Infinite if a NaN or an Inf differs.
  double error = 0;
  /// The root mean square of the expected values, and their deviation.
  double size = 0;
  double spread = 0;
  double largest = 0;
  bool has_nan = false;
  /// The same parts in the same order for each pair of one shape. None if the two are the same.
  std::vector<Part> parts;
};

/// A contiguous copy on the host, of float32 or float64. Call it `unobserved`.
inline at::Tensor on_host(const at::Tensor& t, bool is_wide) {
  const c10::ScalarType dtype = is_wide ? c10::kDouble : c10::kFloat;
  if (t.is_cpu() && t.scalar_type() == dtype && t.is_contiguous()) return t;
  if (!t.is_complex()) return t.cpu().to(dtype).contiguous();
  const at::Tensor both = at::view_as_real(t.cpu().resolve_conj().contiguous()).to(dtype);
  return t.dim() == 0 ? both : both.flatten(-2);
}

inline bool needs_double(const at::Tensor& t) {
  return t.is_floating_point() ? t.element_size() > 4 : t.element_size() > 2;
}

template <class Real>
class DifferenceOf {
 public:
  /// Squares are taken in units of `scale`, so that they stay in range.
  DifferenceOf(const at::Tensor& actual, const at::Tensor& expected, double mask, double scale)
      : actual_(reinterpret_cast<const Real*>(first_element(actual))),
        expected_(reinterpret_cast<const Real*>(first_element(expected))),
        sizes_(expected.sizes().vec()),
        numel_(expected.numel()),
        width_(sizes_.empty() ? 1 : sizes_.back()),
        mask_(mask),
        unit_(scale > 0x1p-1000 ? 1 / scale : 1) {}

  Difference result() && {
    const bool is_same =
        std::memcmp(actual_, expected_, static_cast<size_t>(numel_) * sizeof(Real)) == 0;
    if (numel_ / width_ >= kShortestPart && !is_same) columns_.resize(static_cast<size_t>(width_));
    for (int64_t start = 0; start < numel_; start += width_) add_row(start);
    const auto count = static_cast<double>(numel_);
    result_.error = is_odd_ ? infinity() : whole_.relative();
    result_.size = std::sqrt(whole_.size / count) / unit_;
    result_.spread =
        std::sqrt(std::max(whole_.size / count - sum_ * sum_ / count / count, 0.0)) / unit_;
    result_.largest /= unit_;
    if (is_same) return std::move(result_);
    if (width_ >= kShortestPart) add_parts(Part::kRow, rows_, 0.1);
    int64_t stride = 1;
    for (size_t axis = sizes_.size() < 3 ? 0 : sizes_.size() - 1; axis-- > 0;
         stride *= sizes_[axis]) {
      std::vector<Squares> slices(static_cast<size_t>(sizes_[axis]));
      for (size_t row = 0; row < rows_.size(); ++row)
        slices[row / static_cast<size_t>(stride) % slices.size()] += rows_[row];
      if (numel_ / sizes_[axis] >= kShortestPart) add_parts(static_cast<int>(axis), slices, 0.1);
    }
    add_parts(static_cast<int>(sizes_.size()) - 1, columns_, 1);
    return std::move(result_);
  }

 private:
  using Pair = double __attribute__((vector_size(16)));

  /// The error of fewer values is mostly chance.
  static constexpr int64_t kShortestPart = 8;

  /// The difference and the expected value at one place.
  std::pair<double, double> plain_pair_at(int64_t place) const {
    return {(double{actual_[place]} - expected_[place]) * unit_, expected_[place] * unit_};
  }

  /// The same, where both are 0 for what is not a number.
  std::pair<double, double> pair_at(int64_t place) {
    const double a = actual_[place];
    const double e = expected_[place];
    if (e > mask_ && is_finite(a - e)) return plain_pair_at(place);
    result_.has_nan |= is_nan(e);
    is_odd_ |= a != e && !(is_nan(a) && is_nan(e)) && !(e <= mask_ && a <= kMildestMask);
    return {0, 0};
  }

  struct RowSums {
    Squares squares;
    double sum = 0;
    double peak = 0;
    double largest = 0;
  };

  /// Four values at a time, as if all were ordinary numbers.
  RowSums quick_sums(int64_t start) const {
    const auto pair = [](const Real* at) { return Pair{at[0], at[1]}; };
    const auto higher = [](Pair a, Pair b) { return a > b ? a : b; };
    Pair errors[2] = {};
    Pair sizes[2] = {};
    Pair sums = {};
    Pair peaks = {};
    Pair largest = {};
    int64_t i = start;
    for (const int64_t end = start + width_ - 3; i < end; i += 4) {
      const Pair first = pair(expected_ + i) * unit_;
      const Pair second = pair(expected_ + i + 2) * unit_;
      const Pair one = (pair(actual_ + i) - pair(expected_ + i)) * unit_;
      const Pair other = (pair(actual_ + i + 2) - pair(expected_ + i + 2)) * unit_;
      errors[0] += one * one;
      errors[1] += other * other;
      sizes[0] += first * first;
      sizes[1] += second * second;
      sums += first + second;
      peaks = higher(peaks, higher(first * first, second * second));
      largest = higher(largest, higher(one * one, other * other));
    }
    const auto total = [](Pair a) { return a[0] + a[1]; };
    RowSums row{{total(errors[0] + errors[1]), total(sizes[0] + sizes[1])},
                total(sums),
                std::sqrt(std::max(peaks[0], peaks[1])),
                std::sqrt(std::max(largest[0], largest[1]))};
    for (; i < start + width_; ++i)
      add_to(row, (double{actual_[i]} - expected_[i]) * unit_, expected_[i] * unit_);
    return row;
  }

  static void add_to(RowSums& row, double difference, double expected) {
    row.squares.add(difference, expected);
    row.sum += expected;
    row.peak = std::max(row.peak, magnitude(expected));
    row.largest = std::max(row.largest, magnitude(difference));
  }

  void add_row(int64_t start) {
    const bool was_odd = std::exchange(is_odd_, false);
    RowSums sums = quick_sums(start);
    const bool is_ordinary =
        is_finite(sums.squares.error + sums.squares.size) && sums.peak < -0.5 * mask_ * unit_;
    if (is_ordinary) {
      for (size_t i = 0; i < columns_.size(); ++i) {
        const double expected = expected_[start + static_cast<int64_t>(i)];
        const Pair both =
            Pair{actual_[start + static_cast<int64_t>(i)] - expected, expected} * unit_;
        const Pair squares = both * both;
        columns_[i] += {squares[0], squares[1]};
      }
    } else {
      sums = {};
      for (int64_t i = 0; i < width_; ++i) {
        const auto [difference, expected] = pair_at(start + i);
        add_to(sums, difference, expected);
        if (!columns_.empty()) columns_[static_cast<size_t>(i)].add(difference, expected);
      }
    }
    Squares row = sums.squares;
    sum_ += sums.sum;
    result_.largest = std::max(result_.largest, sums.largest);
    whole_ += row;
    if (row.error > 0 && width_ >= 32 && 4 * sums.peak * sums.peak > row.size)
      row = is_ordinary ? tamed_row([&](int64_t i) { return plain_pair_at(start + i); })
                        : tamed_row([&](int64_t i) { return pair_at(start + i); });
    if (is_odd_) row.error = infinity();
    is_odd_ |= was_odd;
    rows_.push_back(row);
  }

  /// A few huge values would hide the others, so they are scaled down, with their errors.
  template <class PairAt>
  Squares tamed_row(PairAt pair) const {
    double cap = infinity();
    for (int round = 0; round < 8; ++round) {
      double sum = 0;
      int64_t count = 0;
      for (int64_t i = 0; i < width_; ++i) {
        const double size = magnitude(pair(i).second);
        sum += std::min(size, cap);
        count += size > 0 ? 1 : 0;
      }
      const double before = std::exchange(cap, 8 * sum / static_cast<double>(count));
      if (before < 2 * cap) break;
    }
    Squares row;
    for (int64_t i = 0; i < width_; ++i) {
      const auto [difference, expected] = pair(i);
      const double factor = magnitude(expected) > cap ? cap / magnitude(expected) : 1;
      row.add(difference * factor, expected * factor);
    }
    return row;
  }

  /// A part that is nearly zero is measured against that `share` of the median one's squares.
  void add_parts(int axis, const std::vector<Squares>& all, double share) {
    const double usual = median_size(all);
    if (usual == 0) return;
    const auto count = static_cast<int64_t>(all.size());
    for (int64_t i = 0; i < count; ++i)
      result_.parts.push_back(
          {axis, i, numel_ / count, all[static_cast<size_t>(i)].relative(usual * share)});
  }

  const Real* actual_;
  const Real* expected_;
  Sizes sizes_;
  int64_t numel_;
  int64_t width_;
  double mask_;
  double unit_;
  Squares whole_;
  double sum_ = 0;
  bool is_odd_ = false;
  std::vector<Squares> rows_;
  std::vector<Squares> columns_;
  Difference result_;
};

/// Of two plain tensors with as many values, in the shape of `expected`. Call it `unobserved`.
inline Difference difference_between(const at::Tensor& actual, const at::Tensor& expected,
                                     double mask, double scale) {
  Difference different;
  different.error = infinity();
  if (actual.is_complex() != expected.is_complex()) return different;
  const bool is_wide = needs_double(actual) || needs_double(expected);
  const at::Tensor ours = on_host(actual, is_wide);
  const at::Tensor theirs = on_host(expected, is_wide);
  Difference found = is_wide ? DifferenceOf<double>(ours, theirs, mask, scale).result()
                             : DifferenceOf<float>(ours, theirs, mask, scale).result();
  // A double cannot tell all 64-bit integers apart.
  if (found.error == 0 && actual.scalar_type() == c10::kLong &&
      expected.scalar_type() == c10::kLong &&
      !actual.cpu().reshape(expected.sizes()).equal(expected.cpu()))
    found.error = 0x1p-63;
  return found;
}

/// The error of what was added to a base, where the rounding of the sum is left out. A sum that
/// equals its base has the error 1.
struct Addition {
  double error = 0;
  /// The same for each row, if there are several that are long enough.
  std::vector<double> rows;
  /// The share of the additions that rounding does not swallow.
  double visible = 1;
};

/// Each pair is an actual and an expected tensor, all of one size. Call it `unobserved`.
inline Addition addition_of(const std::pair<at::Tensor, at::Tensor>& sum,
                            const std::pair<at::Tensor, at::Tensor>& base, double epsilon) {
  const int64_t width = sum.second.dim() > 0 ? sum.second.size(-1) : 1;
  std::vector<Squares> rows;
  double added = 0;
  double visible = 0;
  const auto run = [&](auto zero) {
    using Real = decltype(zero);
    const auto host = [](const at::Tensor& t) { return on_host(t, sizeof(Real) > 4); };
    const at::Tensor all[] = {host(sum.first), host(sum.second), host(base.first),
                              host(base.second)};
    const auto values = [&](size_t i) {
      return reinterpret_cast<const Real*>(first_element(all[i]));
    };
    const Real* ours = values(0);
    const Real* theirs = values(1);
    const Real* our_base = values(2);
    const Real* their_base = values(3);
    for (int64_t start = 0, count = all[0].numel(); start < count; start += width) {
      Squares row;
      for (int64_t i = start; i < start + width; ++i) {
        const double step = double{theirs[i]} - their_base[i];
        const double gap = double{ours[i]} - our_base[i] - step;
        if (!is_finite(gap)) continue;
        const double rounding =
            epsilon * std::max(magnitude(double{theirs[i]}), magnitude(double{their_base[i]}));
        row.add(std::max(magnitude(gap) - rounding, 0.0),
                std::max(magnitude(step) - rounding, 0.0));
        added += step != 0 ? 1 : 0;
        visible += magnitude(step) > rounding ? 1 : 0;
      }
      rows.push_back(row);
    }
  };
  needs_double(sum.first) || needs_double(sum.second) ? run(0.0) : run(0.0F);
  Squares whole;
  for (const Squares& row : rows) whole += row;
  Addition addition{whole.size > 0 ? whole.relative() : 0, {}, added > 0 ? visible / added : 1};
  const double usual = median_size(rows);
  for (size_t i = 0; rows.size() > 1 && width >= 32 && usual > 0 && i < rows.size(); ++i)
    addition.rows.push_back(rows[i].relative(usual / 4));
  return addition;
}

LOVELY_END_DETAIL
