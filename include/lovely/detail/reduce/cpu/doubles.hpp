// Converts runs of real elements to doubles. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/detail/reduce/cpu/vector.hpp"

LOVELY_BEGIN_DETAIL

template <class T>
LOVELY_KERNEL void cast_to_doubles(const char* from, size_t count, double* to) {
  size_t i = 0;
  if constexpr (sizeof(T) == 4) {
    using Four = typename VectorOf<T, 16>::type;
    using Doubles = typename VectorOf<double, 32>::type;
    for (; i + 4 <= count; i += 4) {
      const Doubles four = __builtin_convertvector(load<Four>(from + 4 * i), Doubles);
      __builtin_memcpy(to + i, &four, sizeof four);
    }
  }
#pragma GCC unroll 4
  for (; i < count; ++i) to[i] = static_cast<double>(load<T>(from + i * sizeof(T)));
}

/// Exact for all but the 64-bit integers.
inline void to_doubles(Scalar scalar, const char* from, size_t count, double* to) {
  switch (scalar) {
    case Scalar::U8:
      return cast_to_doubles<uint8_t>(from, count, to);
    case Scalar::I8:
      return cast_to_doubles<int8_t>(from, count, to);
    case Scalar::I16:
      return cast_to_doubles<int16_t>(from, count, to);
    case Scalar::I32:
      return cast_to_doubles<int32_t>(from, count, to);
    case Scalar::I64:
      return cast_to_doubles<int64_t>(from, count, to);
    case Scalar::F32:
      return cast_to_doubles<float>(from, count, to);
    case Scalar::F64:
      return cast_to_doubles<double>(from, count, to);
    case Scalar::F16:
    case Scalar::BF16: {
      constexpr size_t kStep = 1024;
      std::array<char, kStep * sizeof(float)>
          floats;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      const Widen widen = kernels_for(best_isa(), scalar).widen;
      for (size_t done = 0; done < count; done += kStep) {
        const size_t length = std::min(kStep, count - done);
        widen({from + 2 * done, length}, floats.data());
        cast_to_doubles<float>(floats.data(), length, to + done);
      }
      return;
    }
    default:
      for (size_t i = 0; i < count; ++i)
        to[i] = decode(scalar, from + i * size_of(scalar)).as<double>();
  }
}

/// Calls `visit(doubles, count)` on pieces of a run that fit the first-level cache.
template <class Visit>
void for_each_as_doubles(Scalar scalar, const char* from, size_t count, Visit visit) {
  std::array<double, 1024> doubles;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (size_t done = 0; done < count; done += doubles.size()) {
    const size_t length = std::min(doubles.size(), count - done);
    to_doubles(scalar, from + done * size_of(scalar), length, doubles.data());
    visit(doubles.data(), length);
  }
}

LOVELY_END_DETAIL
