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
  /// Whether a real value fits. With it come two ways to append runs of values that all do; the
  /// three are null unless the target is an arithmetic type.
  bool (*fits)(Number) = nullptr;
  std::function<void(const double* values, size_t count)> append_doubles;
  std::function<void(const int64_t* values, size_t count)> append_int64s;
  /// Elements that are stored as `same_dtype` come here instead, in runs.
  std::function<void(const char* elements, size_t count)> append_same;
  c10::ScalarType same_dtype = c10::ScalarType::Undefined;
};

/// Defined in to_vector-inl.hpp.
LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink);

}  // namespace lovely::detail

LOVELY_BEGIN_DETAIL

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
    const auto append_run = [&](const auto* first, size_t count) {
      values.insert(values.end(), first, first + count);
    };
    sink.fits = fits<T>;
    sink.append_doubles = append_run;
    sink.append_int64s = append_run;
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
