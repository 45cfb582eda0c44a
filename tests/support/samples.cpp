#include "support/samples.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace lovely::test {
namespace {

template <class T>
T any_bits(Random& random) {
  const uint64_t bits = random();
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T ulps_above(T x, size_t steps) {
  for (; steps > 0; --steps) x = std::nextafter(x, std::numeric_limits<T>::max());
  return x;
}

template <class T>
T float_value(int recipe, size_t index, size_t count, T constant, Random& random) {
  using Limits = std::numeric_limits<T>;
  const auto normal = static_cast<T>(std::normal_distribution<double>()(random));
  const bool first_half = index < count / 2;
  switch (recipe) {
    case 0:
      return normal;
    case 1:
      return T(1e6) + normal / 10;
    case 2:
      return Limits::max() * std::clamp(normal, T(-1), T(1));
    case 3:
      return pick(random, 2) == 0 ? Limits::lowest() : normal;
    case 4:
      return Limits::denorm_min() * static_cast<T>(pick(random, 1000));
    case 5:
      return normal * static_cast<T>(sizeof(T) == 8 ? 1e-200 : 1e-30);
    case 6:
      return ulps_above(constant, pick(random, 4));
    case 7:
      return constant;
    case 8: {
      const T odd[] = {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 0, T(-0.0)};
      return pick(random, 20) == 0 ? odd[pick(random, 5)] : normal;
    }
    case 9:
      return any_bits<T>(random);
    case 10:
      return index == 0 ? T(1e9) : T(0.1);
    case 11:
      return static_cast<T>(index);
    case 12:
      return index == count / 3 ? ulps_above(constant, 1) : constant;
    default:  // The magnitude, or finiteness itself, changes from block to block.
      return first_half ? (index < count / 4 ? Limits::quiet_NaN() : normal * Limits::min())
                        : constant * (1 + normal / 1000);
  }
}

template <class T>
T integer_value(int recipe, size_t index, size_t count, T constant, Random& random) {
  using Limits = std::numeric_limits<T>;
  const auto few = static_cast<T>(pick(random, 4));
  switch (recipe % 9) {
    case 0:
      return any_bits<T>(random);
    case 1:
      return static_cast<T>(Limits::max() / 2 + few);  // Near 2^62 for int64.
    case 2:
      return static_cast<T>(Limits::max() - few);
    case 3:
      return pick(random, 2) == 0 ? Limits::lowest() : Limits::max();
    case 4:
      return constant;
    case 5:
      return static_cast<T>(pick(random, 21) - 10);
    case 6:
      return static_cast<T>(index);
    case 7:
      return static_cast<T>(index == count / 3 ? constant ^ 1 : constant);
    default:
      return static_cast<T>(index < count / 2 ? Limits::lowest() + few : constant / 2 + few);
  }
}

}  // namespace

template <class T>
std::vector<T> sample(int recipe, size_t count, Random& random) {
  std::vector<T> values(count);
  T constant = any_bits<T>(random);
  for (size_t i = 0; i < count; ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      if (!std::isfinite(constant)) constant = 1;
      values[i] = float_value(recipe, i, count, constant, random);
    } else {
      values[i] = integer_value(recipe, i, count, constant, random);
    }
  }
  return values;
}

template std::vector<float> sample(int, size_t, Random&);
template std::vector<double> sample(int, size_t, Random&);
template std::vector<int8_t> sample(int, size_t, Random&);
template std::vector<int16_t> sample(int, size_t, Random&);
template std::vector<int32_t> sample(int, size_t, Random&);
template std::vector<int64_t> sample(int, size_t, Random&);
template std::vector<uint8_t> sample(int, size_t, Random&);
template std::vector<uint16_t> sample(int, size_t, Random&);
template std::vector<uint32_t> sample(int, size_t, Random&);
template std::vector<uint64_t> sample(int, size_t, Random&);

size_t awkward_length(Random& random) {
  const size_t kind = pick(random, 16);
  return 1 + pick(random, kind < 6 ? 40 : kind < 12 ? 700 : kind < 15 ? 20000 : 150000);
}

}  // namespace lovely::test
