// The kernels that skip a step of the general ones, against references of their own.
#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "lovely/detail/reduce/cpu/isa.hpp"
#include "support/host.hpp"
#include "support/reference.hpp"
#include "support/samples.hpp"

namespace lovely::test {
namespace {

using detail::Scalar;

template <class T>
std::string errors_as(detail::Encoding encoding, const std::vector<T>& stored,
                      const std::vector<Exact>& values) {
  std::string errors;
  for (const detail::Isa isa : available_isas()) {
    errors += differences(
        both_passes(*detail::make_host_reducer(encoding, run_in_order, isa), memory_of(stored)),
        values);
  }
  return errors;
}

/// Whole vectors, which the direct kernels need; sometimes more than a block, and with a tail.
size_t length_for(size_t round, Random& random) {
  return round % 16 == 0 ? 32768 + 2050 : 32 * (round % 3 == 0 ? 2 : 64 + pick(random, 40));
}

TEST_CASE("Direct kernels match the exact reference on 16-bit floats") {
  const detail::DefaultFloatEnvironment environment;
  Random random(21);
  for (size_t round = 0; round < 96; ++round) {
    const bool is_half = pick(random, 2) == 0;
    const int fraction_bits = is_half ? 10 : 7;
    const size_t infinite = is_half ? 0x7c00 : 0x7f80;
    // So few values lie in most of these ranges that some fall on the edges and beside them.
    const size_t span = std::array<size_t, 4>{1, 21, 600, infinite}[pick(random, 4)];
    const size_t low =
        std::array{size_t{0}, infinite - span, pick(random, infinite - span + 1)}[pick(random, 3)];
    const size_t negative_thirds = pick(random, 4);
    std::vector<uint16_t> stored(length_for(round, random));
    std::vector<Exact> values;
    for (uint16_t& bits : stored) {
      const bool is_bad = round % 5 == 4 && pick(random, 900) == 0;
      const auto size = static_cast<int>(is_bad ? infinite + round % 2 : low + pick(random, span));
      const int exponent = size >> fraction_bits;
      const int digits = size % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
      const double value =
          is_bad ? (round % 2 == 0 ? detail::infinity() : detail::not_a_number())
                 : std::ldexp(digits, std::max(exponent, 1) - (is_half ? 15 : 127) - fraction_bits);
      const bool is_negative = pick(random, 3) < negative_thirds;
      bits = static_cast<uint16_t>(size + (is_negative ? 0x8000 : 0));
      values.push_back(is_negative ? -static_cast<Exact>(value) : value);
    }
    CAPTURE(round, is_half, low, span, negative_thirds);
    CHECK(errors_as({is_half ? Scalar::F16 : Scalar::BF16}, stored, values) == kNone);
  }
}

TEST_CASE("Direct kernels match the exact reference on complex64 values") {
  const detail::DefaultFloatEnvironment environment;
  Random random(22);
  std::normal_distribution<float> normal;
  for (size_t round = 0; round < 60; ++round) {
    const float unit = std::array{1.F, 0x1p-140F, 0x1p-70F, 0x1p62F, 0x1p121F}[round % 5];
    std::vector<std::array<float, 2>> stored(length_for(round, random));
    for (std::array<float, 2>& z : stored) {
      const auto whole = static_cast<float>(pick(random, 11));
      const float below = std::nextafter(whole, 0.F);
      // Magnitudes from 0 to 10 have whole numbers as edges. Two of these lie a few doubles from
      // one.
      const std::array<std::array<float, 2>, 4> near{
          {{0, -whole},
           {below, 0},
           {whole, whole < 10 ? 0x1p-24F : 0},
           {below, std::nextafter(std::sqrt((whole - below) * (whole + below)), 0.F)}}};
      const size_t kind = round / 5 % 4;
      z = kind == 0 || (kind == 1 && pick(random, 200) == 0)
              ? near[pick(random, 4)]
              : std::array{normal(random) + (kind == 2 ? 100.F : 0), normal(random)};
      z = {z[0] * unit, z[1] * unit};
    }
    if (round / 5 % 4 < 2) stored[0] = {0, 0}, stored[1] = {6 * unit, 8 * unit};
    if (round % 7 == 6) stored[2][round % 2] = static_cast<float>(detail::infinity());
    std::vector<Exact> values;
    values.reserve(stored.size());
    for (const auto& [real, imaginary] : stored) {
      const volatile double squares =
          static_cast<double>(real) * real + static_cast<double>(imaginary) * imaginary;
      values.push_back(std::sqrt(squares));
    }
    CAPTURE(round);
    CHECK(errors_as({Scalar::F32, true}, stored, values) == kNone);
  }
}

#if defined(__x86_64__)
TEST_CASE("Direct kernels take roots that never fall as the square rises") {
  if (detail::best_isa() < detail::Isa::Avx2) SKIP("needs AVX2");
  int falls = 0;
  for (int step = 0; step < 200000; ++step) {
    const double square = 32768 + step / 256.0;  // These are neighbouring floats.
    falls +=
        detail::avx2::rough_root(square + 1 / 256.0) < detail::avx2::rough_root(square) ? 1 : 0;
  }
  CHECK(falls == 0);
}
#endif

TEST_CASE("Direct kernels call pairs quiet only if none is a mismatch or a worse error") {
  const detail::DefaultFloatEnvironment environment;
  Random random(23);
  std::normal_distribution<float> normal;
  for (const detail::Isa isa : available_isas()) {
    const detail::JudgeQuietPairs kernel = detail::quiet_pair_kernel<false>(isa);
    if (kernel == nullptr) continue;
    int wrong = 0;
    for (size_t round = 0; round < 3000; ++round) {
      const float unit = std::array{1.F, 0x1p-145F, 0x1p-110F, 0x1p125F}[round % 4];
      std::vector<float> expected(64);
      for (float& each : expected) each = pick(random, 9) == 0 ? 0 : normal(random) * unit;
      std::vector<float> actual = expected;
      const size_t at = pick(random, 64);
      const float step = std::ldexp(normal(random), -static_cast<int>(pick(random, 20)));
      actual[at] += step * unit;
      const double error = std::abs(static_cast<double>(actual[at]) - expected[at]);
      const double size = std::abs(expected[at]);
      if (error == 0) continue;
      const auto is_quiet = [&](detail::Closeness closeness, double worst_relative) {
        detail::PairBlock block;
        const bool quiet = kernel({reinterpret_cast<const char*>(actual.data()), 64},
                                  {reinterpret_cast<const char*>(expected.data()), 64}, closeness,
                                  worst_relative, block, nullptr);
        if (quiet && (block.worst_absolute != error || block.error_squares != error * error))
          ++wrong;
        return quiet;
      };
      constexpr double kJustUnder = 1 - 1e-15;
      const double ratio = size > 0 ? error / size : 1e300;
      wrong += is_quiet({0, error * kJustUnder, false}, 1e300) ? 1 : 0;
      wrong += is_quiet({ratio * kJustUnder, 0, false}, 1e300) ? 1 : 0;
      wrong += is_quiet({0, 1e300, false}, ratio * kJustUnder) ? 1 : 0;
      if (unit == 1 && ratio < 0.499)
        wrong += is_quiet({ratio * 1.001, 0, false}, ratio * 1.001) ? 0 : 1;
      actual[at] = static_cast<float>(round % 2 == 0 ? detail::infinity() : detail::not_a_number());
      if (round % 3 == 0) expected[at] = actual[at];
      wrong += is_quiet({1e300, 1e300, true}, 1e300) ? 1 : 0;
    }
    CAPTURE(isa);
    CHECK(wrong == 0);
  }
}

TEST_CASE("Direct kernels find the range and the sums of both sides of the pairs") {
  const detail::DefaultFloatEnvironment environment;
  Random random(24);
  for (const detail::Isa isa : available_isas()) {
    const detail::JudgeQuietPairs kernel = detail::quiet_pair_kernel<true>(isa);
    for (int round = 0; kernel != nullptr && round < 40; ++round) {
      // Small whole numbers have exact sums, in any order.
      std::array<std::vector<float>, 2> sides;
      std::array<detail::FloatSums, 2> right;
      for (size_t side = 0; side < 2; ++side) {
        const size_t below_zero = pick(random, 3) * 50;
        while (sides[side].size() < 192) {
          const float x = sides[side].emplace_back(static_cast<float>(pick(random, 99)) -
                                                   static_cast<float>(below_zero));
          const detail::FloatSums old = right[side];
          right[side] = {std::min(old.min, x), std::max(old.max, x), old.zeros + (x == 0 ? 1 : 0),
                         old.sum + x, old.squares + x * x};
        }
      }
      std::array<detail::FloatSums, 2> found;
      for (size_t first = 0; first < 192; first += 64) {
        detail::PairBlock block;
        kernel({reinterpret_cast<const char*>(&sides[0][first]), 64},
               {reinterpret_cast<const char*>(&sides[1][first]), 64}, {0, 0, false}, 0, block,
               found.data());
      }
      const auto fields = [](const detail::FloatSums& sums) {
        return std::array<double, 5>{sums.min, sums.max, static_cast<double>(sums.zeros), sums.sum,
                                     sums.squares};
      };
      CAPTURE(isa, round);
      CHECK(fields(found[0]) == fields(right[0]));
      CHECK(fields(found[1]) == fields(right[1]));
    }
  }
}

}  // namespace
}  // namespace lovely::test
