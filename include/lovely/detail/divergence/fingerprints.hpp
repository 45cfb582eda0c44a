// One number for all the keys that a query sees in all its heads.
//
// Note [Fingerprints]
// It is the sum of a head's factor times a key's power, modulo a prime. A sum stays the same
// however a port splits an attention into calls, and keys that all lie d places later multiply it
// by the d-th power. lovely_record.py computes the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "lovely/detail/config.hpp"

LOVELY_BEGIN_DETAIL

inline constexpr uint64_t kPrintPrime = (uint64_t{1} << 31U) - 1;
inline constexpr uint64_t kPrintBase = 48271;

inline uint64_t print_power(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (base %= kPrintPrime; exponent > 0; exponent /= 2, base = base * base % kPrintPrime) {
    if (exponent % 2 == 1) power = power * base % kPrintPrime;
  }
  return power;
}

/// The mean slope of x^101 over the head's share of the range from 0 to 1. So heads that a port
/// joins into one have its factor on average, and no other heads can stand in for each other.
inline uint64_t factor_of_head(uint64_t head, uint64_t heads) {
  constexpr uint64_t kDegree = 101;
  const uint64_t rise = kPrintPrime + print_power(head + 1, kDegree) - print_power(head, kDegree);
  return rise * print_power(heads, kPrintPrime - kDegree) % kPrintPrime;
}

/// Each side has its queries in their order, once or several times over, as from a loop over the
/// heads. The keys of `b` lie `shift` places earlier.
inline bool have_same_prints(const std::vector<uint64_t>& a, const std::vector<uint64_t>& b,
                             uint64_t shift) {
  const size_t queries = std::gcd(a.size(), b.size());
  const auto folded = [&](const std::vector<uint64_t>& prints, uint64_t factor) {
    std::vector<uint64_t> sums(queries);
    for (size_t i = 0; i < prints.size(); ++i)
      sums[i % queries] = (sums[i % queries] + prints[i] % kPrintPrime * factor) % kPrintPrime;
    return sums;
  };
  return folded(a, 1) == folded(b, print_power(kPrintBase, shift));
}

LOVELY_END_DETAIL
