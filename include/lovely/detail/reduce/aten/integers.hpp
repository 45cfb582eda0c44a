// One chunk of integers: its range in the first round, and its moments in the second.
#pragma once

#include <ATen/ops/aminmax.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/var_mean.h>

#include <array>
#include <cstdint>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/moments.hpp"
#include "lovely/detail/reduce/aten/chunk.hpp"
#include "lovely/detail/reduce/aten/widening.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/detail/storage/chunks.hpp"

LOVELY_BEGIN_DETAIL

/// The moments are of offsets from the middle of the range. Small offsets are summed exactly. Large
/// ones go to float64, or on a device without that, are split into digits whose products sum
/// exactly.
class IntegerChunk final : public Chunk {
 public:
  /// A chunk has fewer than 2^21 elements.
  IntegerChunk(int64_t count, const Widening& widening, bool has_float64)
      : widening_(widening), has_float64_(has_float64) {
    stats.finite = count;
  }

  /// Two temporaries like the chunk.
  static constexpr int64_t kSpareBytes = 16;

  at::Tensor row(const at::Tensor& x) const override {
    if (progress == Progress::Nothing) {
      const auto [min, max] = at::aminmax(x);
      return at::stack({min, max, x.eq(widening_.widened_integer(Number(0))).sum()});
    }
    if (uses_float64()) {
      const auto [variance, mean] =
          at::var_mean(x.sub(middle_).to(c10::kDouble), /*unbiased=*/false);
      return at::stack({variance, mean});
    }
    if (digits_ == 1) return digit_sums(x);
    Tensors rows;
    for_each_chunk({x}, 1 << 18,
                   [&](const Tensors& piece) { rows.push_back(digit_sums(piece[0])); });
    return at::stack(rows).sum(0);
  }

  void take(const std::vector<Number>& row) override {
    if (progress == Progress::Nothing) return take_range(row);
    if (uses_float64()) {
      const auto count = static_cast<double>(stats.finite);
      const DoubleDouble mean = exact_value(widening_.original_integer(Number(middle_))) +
                                DoubleDouble{row[1].as<double>(), 0};
      stats.moments = moments_around(mean, 0, row[0].as<double>() * count, stats.finite, 0);
    } else {
      take_digit_sums(row);
    }
    progress = Progress::All;
  }

 private:
  static constexpr int kBits = 21;
  static constexpr int64_t kBase = int64_t{1} << kBits;

  bool uses_float64() const { return digits_ > 1 && has_float64_; }

  void take_range(const std::vector<Number>& row) {
    stats.zeros = row[2].as<int64_t>();
    set_range(stats, widening_.original_integer(row[0]), widening_.original_integer(row[1]));
    const uint64_t range = row[1].as<uint64_t>() - row[0].as<uint64_t>();
    middle_ = static_cast<int64_t>(row[1].as<uint64_t>() - range / 2);
    digits_ = range >> kBits == 0 ? 1 : range >> (2 * kBits) == 0 ? 2 : 3;
    progress = range == 0 ? Progress::All : Progress::CountsAndRange;
  }

  /// The sum of each digit, and then the sum of each product of two.
  at::Tensor digit_sums(const at::Tensor& x) const {
    Tensors digits{x.sub(middle_)};
    while (digits.size() < digits_) {
      const at::Tensor rest = digits.back();
      digits.back() = rest.bitwise_and(kBase - 1);
      digits.push_back(rest.bitwise_right_shift(kBits));
    }
    Tensors row;
    for (const at::Tensor& digit : digits) row.push_back(digit.sum());
    for (size_t i = 0; i < digits_; ++i) {
      for (size_t j = 0; j <= i; ++j) row.push_back(digits[i].mul(digits[j]).sum());
    }
    return at::stack(row);
  }

  void take_digit_sums(const std::vector<Number>& sums) {
    const int64_t count = stats.finite;
    const Number* product = sums.data() + digits_;
    Wide sum = Wide{count} * (Wide{middle_} + widening_.bias());
    std::array<Wide, 5> spread{};  // count * Σx² - (Σx)², as coefficients of powers of kBase.
    for (size_t i = 0; i < digits_; ++i) {
      sum += sums[i].as<int64_t>() * (Wide{1} << (kBits * i));
      for (size_t j = 0; j <= i; ++j) {
        spread[i + j] += (i == j ? 1 : 2) * (Wide{count} * (product++)->as<int64_t>() -
                                             Wide{sums[i].as<int64_t>()} * sums[j].as<int64_t>());
      }
    }
    const auto high = static_cast<double>(sum);
    stats.moments = {high, static_cast<double>(sum - static_cast<Wide>(high)),
                     value_of(spread) / static_cast<double>(count), 0};
  }

  /// Carries first, so that the terms are not negative and cannot cancel.
  static double value_of(const std::array<Wide, 5>& coefficients) {
    double total = 0;
    double weight = 1;
    Wide carry = 0;
    for (const Wide coefficient : coefficients) {
      carry += coefficient;
      total += static_cast<double>(carry & (kBase - 1)) * weight;
      carry >>= kBits;
      weight *= kBase;
    }
    return total + static_cast<double>(carry) * weight;
  }

  Widening widening_;
  bool has_float64_;
  int64_t middle_ = 0;
  size_t digits_ = 1;
};

LOVELY_END_DETAIL
