#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>

#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/format/json.hpp"
#include "support/host.hpp"
#include "support/reference.hpp"
#include "support/samples.hpp"

namespace lovely::test {
namespace {

using detail::Scalar;
using detail::Strided;

template <class T>
constexpr Scalar scalar_for() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Scalar::F32 : Scalar::F64;
  constexpr bool kSigned = std::is_signed_v<T>;
  if (sizeof(T) == 1) return kSigned ? Scalar::I8 : Scalar::U8;
  if (sizeof(T) == 2) return kSigned ? Scalar::I16 : Scalar::U16;
  if (sizeof(T) == 4) return kSigned ? Scalar::I32 : Scalar::U32;
  return kSigned ? Scalar::I64 : Scalar::U64;
}

template <class T>
std::string errors_of_each_isa(const Strided& memory, const std::vector<T>& values,
                               int64_t repeats = 1) {
  std::string errors;
  for (const detail::Isa isa : available_isas()) {
    const Stats stats = both_passes(
        *detail::make_host_reducer({scalar_for<T>()}, run_in_order, isa), memory, repeats);
    const detail::DefaultFloatEnvironment environment;  // This file is also built with fast math.
    std::vector<Exact> logical;
    for (int64_t i = 0; i < repeats; ++i)
      logical.insert(logical.end(), values.begin(), values.end());
    errors += differences(stats, logical);
  }
  return errors;
}

template <class T>
std::vector<T> exact_sample(int recipe, size_t count, Random& random) {
  const detail::DefaultFloatEnvironment environment;
  return sample<T>(recipe, count, random);
}

TEMPLATE_TEST_CASE("Each instruction set matches the exact reference", "", float, double, int8_t,
                   uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t) {
  Random random(sizeof(TestType));
  for (int round = 0; round < 6 * kRecipes; ++round) {
    const size_t count = round < kRecipes ? 35001 : awkward_length(random);
    const auto values = exact_sample<TestType>(round % kRecipes, count, random);
    CAPTURE(round, count);
    CHECK(errors_of_each_isa(memory_of(values), values, count < 99 ? 1 + round % 3 : 1) == kNone);
  }
}

TEMPLATE_TEST_CASE("Any strides and any alignment give the same values", "", float, double, uint8_t,
                   int16_t) {
  Random random(7);
  for (int round = 0; round < 60; ++round) {
    std::array<int64_t, 3> sizes{};
    std::array<int64_t, 3> strides{};
    size_t extent = 1;
    for (size_t dim = 0; dim < 3; ++dim) {
      const bool long_run = dim == 2 && round % 6 == 0;
      sizes[dim] =
          static_cast<int64_t>(long_run ? 2049 : 1 + pick(random, round % 6 == 0 ? 4 : 24));
      strides[dim] = long_run ? 1 : static_cast<int64_t>(pick(random, round % 2 == 0 ? 3000 : 4));
      extent += static_cast<size_t>((sizes[dim] - 1) * strides[dim]);
    }
    const auto stored = exact_sample<TestType>(round % kRecipes, extent, random);
    std::vector<TestType> logical;
    for (int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2]; ++i) {
      const int64_t offset = i / sizes[2] / sizes[1] * strides[0] +
                             i / sizes[2] % sizes[1] * strides[1] + i % sizes[2] * strides[2];
      logical.push_back(stored[static_cast<size_t>(offset)]);
    }
    std::vector<char> misaligned(extent * sizeof(TestType) + 1);
    std::memcpy(&misaligned[1], stored.data(), extent * sizeof(TestType));
    const auto view = [&](Strided::Order order) {
      return Strided(&misaligned[1], sizeof(TestType), sizes.data(), strides.data(), 3, order);
    };
    CAPTURE(round, sizes, strides);
    CHECK(errors_of_each_isa(view(Strided::Order::Memory), logical) == kNone);

    const size_t start = pick(random, logical.size());
    std::vector<TestType> copy(logical.size() - start);
    view(Strided::Order::RowMajor)
        .copy(static_cast<int64_t>(start), static_cast<int64_t>(copy.size()),
              reinterpret_cast<char*>(copy.data()));
    CHECK(std::memcmp(copy.data(), &logical[start], copy.size() * sizeof(TestType)) == 0);
  }
}

TEMPLATE_TEST_CASE("Values on and beside the edges land in the right bins", "", float, double,
                   int32_t, int64_t, uint64_t) {
  const detail::DefaultFloatEnvironment environment;
  Random random(11);
  for (int round = 0; round < 40; ++round) {
    const double low = std::is_signed_v<TestType> ? -static_cast<double>(pick(random, 9999)) : 7;
    const double range = std::pow(3.1, static_cast<double>(2 + pick(random, 17)));
    std::vector<TestType> values{static_cast<TestType>(low), static_cast<TestType>(low + range)};
    for (const Number edge : detail::edges_between(Number(values[0]), Number(values[1]))) {
      const auto at = detail::edge_as<TestType>(edge);
      if constexpr (std::is_integral_v<TestType>) {
        values.insert(values.end(), {at - 1, at});
      } else {
        values.insert(values.end(), {std::nextafter(at, values[0]), at});
      }
    }
    // From a few such values, which are set aside, to so many that the short cut gives up.
    const size_t special = values.size();
    while (values.size() < 9000) {
      const double share = static_cast<double>(pick(random, 1 << 30)) / (1 << 30);
      values.push_back(pick(random, round % 2 == 0 ? 2000 : 5) == 0
                           ? values[pick(random, special)]
                           : static_cast<TestType>(low + share * range));
    }
    std::shuffle(values.begin(), values.end(), random);
    CAPTURE(round);
    CHECK(errors_of_each_isa(memory_of(values), values) == kNone);
  }
}

TEST_CASE("Each instruction set counts floats at any few edges as a plain loop does") {
  const detail::DefaultFloatEnvironment environment;
  Random random(12);
  for (int round = 0; round < 6 * kRecipes; ++round) {
    const auto values = sample<float>(
        round % kRecipes, round < kRecipes ? 20001 : 2 + awkward_length(random), random);
    for (const detail::Isa isa : available_isas()) {
      const auto reducer = detail::make_host_reducer({Scalar::F32}, run_in_order, isa);
      reducer->scan(memory_of(values), 1);
      const Stats stats = reducer->stats();
      // The edges are values, so that each has one on it.
      detail::Edges edges;
      for (size_t tries = round % 2 == 0 ? 31 : 1 + pick(random, 34); tries > 0; --tries) {
        const double x = values[pick(random, values.size())];
        if (detail::is_finite(x) && x > stats.min->as<double>()) edges.emplace_back(x);
      }
      if (edges.empty()) continue;
      std::sort(edges.begin(), edges.end(), detail::is_less);
      detail::EdgeCounts right;
      for (const Number edge : edges) {
        right.push_back(std::count_if(values.begin(), values.end(), [&](double x) {
          return !detail::is_nan(x) && x >= edge.as<double>();
        }));
      }
      reducer->count(memory_of(values), 1, edges);
      CAPTURE(round, isa, edges.size());
      CHECK(reducer->edge_counts(edges) == right);
    }
  }
}

TEMPLATE_TEST_CASE("Each instruction set judges pairs as a plain loop does", "", float, double) {
  std::mt19937_64 random(7);
  std::normal_distribution<TestType> normal;
  for (size_t count = 1; count < 80; ++count) {
    const detail::Closeness closeness{0.125, count % 3 == 0 ? 100 : 0.25, false};
    std::vector<TestType> actual;
    std::vector<TestType> expected;
    detail::PairBlock right;
    std::array<std::array<double, 2>, 2> worst{};
    for (size_t i = 0; i < count; ++i) {
      const TestType e = expected.emplace_back(i % 9 == 4 ? 0 : normal(random));
      const TestType a = actual.emplace_back(i % 3 == 1 ? e : e + normal(random));
      const double error = std::abs(static_cast<double>(a) - e);
      const bool is_mismatch = error > closeness.atol + closeness.rtol * std::abs(e);
      right.finite_mismatches += is_mismatch ? 1 : 0;
      right.error_squares += error * error;
      std::array<double, 2>& own = worst[is_mismatch ? 1 : 0];
      if (error > 0) own = {std::max(own[0], error), std::max(own[1], error / std::abs(e))};
    }
    const std::array<double, 2> shown = worst[right.finite_mismatches > 0 ? 1 : 0];
    for (const detail::Isa isa : available_isas()) {
      CAPTURE(count, isa);
      const detail::PairBlock found = detail::pair_kernel<TestType, false>(isa)(
          {reinterpret_cast<const char*>(actual.data()), count},
          {reinterpret_cast<const char*>(expected.data()), count}, closeness);
      CHECK(
          (found.finite_mismatches == right.finite_mismatches && found.worst_absolute == shown[0]));
      CHECK(std::abs(found.worst_relative - shown[1]) <= 1e-15 * shown[1]);
      CHECK(std::abs(found.error_squares - right.error_squares) <= 1e-14 * right.error_squares);
    }
  }
}

TEST_CASE("The instruction sets agree on 16-bit and complex values too") {
  using detail::Encoding;
  Random random(11);
  for (const Encoding encoding :
       {Encoding{Scalar::F16}, Encoding{Scalar::BF16}, Encoding{Scalar::F32}, Encoding{Scalar::F64},
        Encoding{Scalar::I32}, Encoding{Scalar::F32, true}}) {
    for (int round = 0; round < 40; ++round) {
      const auto count = static_cast<int64_t>(round < 4 ? 35001 : 60 + pick(random, 700));
      const auto size = detail::size_of(encoding);
      // A mask on each halfword keeps the exponents close together, and mostly finite.
      const auto mask =
          std::array<uint16_t, 4>{0xffff, 0x81ff, 0x80ff, 0x007f}[static_cast<size_t>(round) % 4];
      std::vector<uint16_t> bits(static_cast<size_t>(count) * size / 2);
      for (uint16_t& each : bits)
        each = static_cast<uint16_t>((random() & mask) | (round % 4 == 0 ? 0U : 0x3e00U));
      const int64_t stride = 1;
      const Strided memory{bits.data(), size, &count, &stride, 1, Strided::Order::Memory};
      const auto stats_with = [&](detail::Isa isa) {
        return both_passes(*detail::make_host_reducer(encoding, run_in_order, isa), memory);
      };
      const Stats right = stats_with(detail::Isa::Baseline);
      for (const detail::Isa isa : available_isas()) {
        CAPTURE(encoding.scalar, encoding.complex, round, isa);
        const Stats found = stats_with(isa);
        CHECK((found.min == right.min && found.max == right.max &&
               found.histogram == right.histogram && found.zeros == right.zeros &&
               found.nan == right.nan && found.pos_inf == right.pos_inf));
        CHECK(std::abs(*found.mean() - *right.mean()) <=
              2e-6 * std::max(std::abs(*right.mean()), *right.stddev()));
        CHECK(std::abs(*found.stddev() / *right.stddev() - 1) <= 2e-5);
      }
    }
  }
}

TEST_CASE("The quick test finds a NaN or an Inf at any place, and nothing else") {
  const auto check = [](auto largest, auto infinite, uint64_t exponents) {
    using Bits = decltype(largest);
    constexpr auto kSign = static_cast<Bits>(Bits{1} << (8 * sizeof(Bits) - 1));
    for (const detail::Isa isa : available_isas()) {
      int wrong = 0;
      for (size_t count = 1; count < 300; ++count) {
        std::vector<Bits> values(count, count % 2 == 0 ? largest : largest | kSign);
        const auto is_sound = [&] {
          return detail::are_finite_on_host(reinterpret_cast<const char*>(values.data()),
                                            count * sizeof(Bits), exponents, isa);
        };
        wrong += is_sound() ? 0 : 1;
        for (Bits& value : values) {
          for (const Bits bad : {infinite, static_cast<Bits>(infinite | kSign | 1U)}) {
            const Bits old = std::exchange(value, bad);
            wrong += is_sound() ? 1 : 0;
            value = old;
          }
        }
      }
      CHECK(wrong == 0);
    }
  };
  check(uint16_t{0x7bff}, uint16_t{0x7c00}, 0x7c007c007c007c00);
  check(uint16_t{0x7f7f}, uint16_t{0x7f80}, 0x7f807f807f807f80);
  check(uint32_t{0x7f7fffff}, uint32_t{0x7f800000}, 0x7f8000007f800000);
  check(uint64_t{0x7fefffffffffffff}, uint64_t{0x7ff0000000000000}, 0x7ff0000000000000);
}

#if defined(__x86_64__)
TEST_CASE("The tests have forced the AVX2 kernels") {
  if (detail::best_isa() < detail::Isa::Avx2) SKIP("this processor lacks AVX2");
  CHECK(available_isas().at(1) == detail::Isa::Avx2);
}

TEST_CASE("The tests have forced the AVX-512 kernels") {
  if (detail::best_isa() < detail::Isa::Avx512) SKIP("this processor lacks AVX-512");
  CHECK(available_isas().at(2) == detail::Isa::Avx512);
}

TEST_CASE("Ordinary ranges get a ruler, and those that floats cannot resolve do not") {
  if (detail::best_isa() < detail::Isa::Avx2) SKIP("needs AVX2");
  const auto has_ruler = [](Scalar scalar, Number min, Number max) {
    const detail::Kernels kernels = detail::kernels_for(detail::Isa::Avx2, scalar);
    return kernels.make_ruler(detail::edges_between(min, max), min, max).has_value();
  };
  CHECK(has_ruler(Scalar::F64, Number(-4.2), Number(5.1)));
  CHECK(has_ruler(Scalar::I64, Number(INT64_MIN), Number(INT64_MAX)));
  CHECK(!has_ruler(Scalar::F64, Number(1e6), Number(1e6 + 0.1)));
  CHECK(!has_ruler(Scalar::F64, Number(-1e300), Number(1e300)));
}
#endif

TEST_CASE("Every second element is read up to the last, and no further") {
  for (int64_t size = 1; size < 40; ++size) {
    std::vector<int32_t> stored(static_cast<size_t>(2 * size - 1), -1);
    std::vector<int32_t> logical;
    for (size_t i = 0; i < stored.size(); i += 2)
      logical.push_back(stored[i] = static_cast<int>(i));
    const int64_t stride = 2;
    const Strided memory(stored.data(), 4, &size, &stride, 1, Strided::Order::Memory);
    CHECK(errors_of_each_isa(memory, logical) == kNone);
  }
}

TEST_CASE("Any byte but zero is true") {
  std::vector<uint8_t> bytes(70001);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<uint8_t>(i % 3 == 0 ? 0 : i | 1U);
  for (const detail::Isa isa : available_isas()) {
    const Stats stats = both_passes(*detail::make_host_reducer({Scalar::Bool}, run_in_order, isa),
                                    memory_of(bytes));
    CHECK(stats.max->kind() == Number::Kind::Bool);
    CHECK(stats.histogram == Histogram{23334, 0, 0, 0, 0, 0, 0, 0, 0, 46667});
  }
}

TEST_CASE("The order in which threads run changes no bit") {
  Random random(3);
  for (const int recipe : {0, 1, 8, 13}) {
    const auto values = exact_sample<double>(recipe, 400001, random);
    const auto reducer = detail::make_host_reducer({Scalar::F64}, run_on_own_threads);
    CHECK(to_json(both_passes(*reducer, memory_of(values))) == to_json(stats_of(values)));
  }
}

TEST_CASE("Merging the parts gives the statistics of the whole") {
  Random random(5);
  for (int round = 0; round < 10 * kRecipes; ++round) {
    const auto values = exact_sample<double>(round % kRecipes, 1 + pick(random, 50), random);
    const auto cut = values.begin() + static_cast<ptrdiff_t>(pick(random, values.size() + 1));
    const Stats merged = merge(stats_of({values.begin(), cut}), stats_of({cut, values.end()}));
    const detail::DefaultFloatEnvironment environment;
    CAPTURE(round);
    CHECK(differences(merged, {values.begin(), values.end()}) == kNone);
  }
}

TEST_CASE("A merged histogram survives only over the same range") {
  std::vector<double> values(60, 0.5);
  values[0] = 0;
  values[1] = 1;
  const Stats first = stats_of(values);
  CHECK(merge(first, first).histogram == Histogram{2, 0, 0, 0, 0, 116, 0, 0, 0, 2});
  CHECK(merge(Stats{}, first).histogram == first.histogram);
  values[1] = 2;
  CHECK(!merge(first, stats_of(values)).histogram);
}

TEST_CASE("Values that cancel have a mean of exactly zero") {
  CHECK(stats_of({-0.1, 0.1, 0}).mean() == 0.0);
  CHECK(stats_of({-3, 1, 2}).mean() == 0.0);
}

}  // namespace
}  // namespace lovely::test
