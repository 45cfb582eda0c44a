// The part of to_vector that depends on the target type. The rest is compiled once.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstring>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/helpers/convert.hpp"
#include "lovely/summary.hpp"

namespace lovely::detail {

/// Where read_values puts what it reads.
struct ValueSink {
  std::function<void(size_t count)> reserve;
  /// Returns false if the value does not fit.
  std::function<bool(const Value&)> append;
  /// These take runs of real values, and return how many of them fitted. They may be null.
  std::function<size_t(const char* values, size_t count)> append_doubles;
  std::function<size_t(const char* values, size_t count)> append_int64s;
  /// Elements that are stored as `same_dtype` come here instead, in runs.
  std::function<void(const char* elements, size_t count)> append_same;
  c10::ScalarType same_dtype = c10::ScalarType::Undefined;
};

/// Defined in to_vector-inl.hpp.
LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink);

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

template <class From, class T>
size_t append_converted(std::vector<T>& values, const char* from, size_t count) {
  // Checking first leaves a loop without branches for the converting.
  size_t fitting = 0;
  while (fitting < count && fits<T>(Number(load<From>(from + fitting * sizeof(From))))) ++fitting;
  const size_t start = values.size();
  values.resize(start + fitting);
  auto next = values.begin() + static_cast<ptrdiff_t>(start);
  for (size_t i = 0; i < fitting; ++i)
    *next++ = static_cast<T>(load<From>(from + i * sizeof(From)));
  return fitting;
}

template <class T>
std::vector<T> values_as(const at::Tensor& t) {
  std::vector<T> values;
  ValueSink sink;
  sink.reserve = [&](size_t count) { values.reserve(count); };
  sink.append = [&](const Value& value) {
    const std::optional<T> result = converted<T>(value);
    if (result) values.push_back(*result);
    return result.has_value();
  };
  if constexpr (std::is_arithmetic_v<T>) {
    sink.append_doubles = [&](const char* from, size_t count) {
      return append_converted<double>(values, from, count);
    };
    sink.append_int64s = [&](const char* from, size_t count) {
      return append_converted<int64_t>(values, from, count);
    };
  }
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double> ||
                std::is_same_v<T, int64_t> || std::is_same_v<T, int32_t> ||
                std::is_same_v<T, uint8_t>) {
    sink.same_dtype = c10::CppTypeToScalarType<T>::value;
    sink.append_same = [&](const char* elements, size_t count) {
      values.resize(values.size() + count);
      std::memcpy(&values[values.size() - count], elements, count * sizeof(T));
    };
  }
  read_values(t, sink);
  return values;
}

LOVELY_END_DETAIL
