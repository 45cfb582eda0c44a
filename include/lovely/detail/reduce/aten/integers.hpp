// One chunk of integers, reduced by ATen operators to a row of numbers.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <array>
#include <cstdint>

#include "lovely/detail/config.hpp"
#include "lovely/detail/memory/chunks.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/reduce/tally.hpp"
#include "lovely/stats.hpp"

LOVELY_BEGIN_DETAIL

/// Exact, and free of floats: values are split into digits whose products sum within an int64.
/// A row holds min, max, zeros, the sum of each digit, and the sum of each product of two.
class IntegerChunk {
 public:
  explicit IntegerChunk(Scalar scalar)
      : scalar_(scalar), digits_(size_of(scalar) <= 2 ? 1 : size_of(scalar) / 4 + 1) {}

  /// Maps values to int64, keeping their order.
  at::Tensor to_ordered(const at::Tensor& chunk) const {
    const at::Tensor wide = chunk.to(c10::kLong);
    return bias() == 0 ? wide : wide.bitwise_xor(INT64_MIN);
  }

  int64_t to_ordered(Number value) const {
    return static_cast<int64_t>(value.as<uint64_t>() ^ bias());
  }

  /// `x` comes from to_ordered and has at most 2^20 elements.
  at::Tensor row(const at::Tensor& x) const {
    Tensors digits{x};
    while (digits.size() < digits_) {
      const at::Tensor rest = digits.back();
      digits.back() = rest.bitwise_and(kBase - 1);
      digits.push_back(rest.bitwise_right_shift(kBits));
    }
    Tensors row{x.min(), x.max(), x.eq(to_ordered(Number(0))).sum()};
    for (const at::Tensor& digit : digits) row.push_back(digit.sum());
    for (size_t i = 0; i < digits_; ++i) {
      for (size_t j = 0; j <= i; ++j) row.push_back(digits[i].mul(digits[j]).sum());
    }
    return at::stack(row);
  }

  Stats stats(const Number* row, int64_t count) const {
    Stats stats;
    stats.finite = count;
    stats.zeros = row[2].as<int64_t>();
    set_range(stats, from_ordered(row[0]), from_ordered(row[1]));

    const Number* sums = row + 3;
    const Number* product = sums + digits_;
    Wide sum = Wide{count} * bias();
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
    return stats;
  }

 private:
  static constexpr int kBits = 21;
  static constexpr int64_t kBase = int64_t{1} << kBits;

  uint64_t bias() const { return scalar_ == Scalar::U64 ? kSignBit : 0; }

  Number from_ordered(Number value) const {
    const uint64_t bits = value.as<uint64_t>() ^ bias();
    return decode(scalar_, reinterpret_cast<const char*>(&bits));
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

  Scalar scalar_;
  size_t digits_;
};

LOVELY_END_DETAIL
