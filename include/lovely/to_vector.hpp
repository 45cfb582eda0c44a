// A tensor's values in a std::vector.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstring>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/convert.hpp"
#include "lovely/summary.hpp"

namespace lovely::detail {

/// Where read_values puts what it reads.
struct ValueSink {
  std::function<void(size_t count)> reserve;
  /// False if the value does not fit.
  std::function<bool(const Value&)> append;
  /// Elements that are stored as `same_dtype` come here instead, in runs.
  std::function<void(const char* elements, size_t count)> append_same;
  c10::ScalarType same_dtype = c10::ScalarType::Undefined;
};

LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink);

}  // namespace lovely::detail

namespace lovely {

/// The logical values in row-major order, from any device and of any kind.
///
///     lovely::to_vector<int>(at::arange(4).view({2, 2}).t());  // {0, 2, 1, 3}
///
/// T is an arithmetic type, a complex one, c10::Half or c10::BFloat16. Fractions are cut or rounded
/// as by static_cast. Throws c10::Error if a value is out of T's range or would lose an imaginary
/// part, or if the tensor has no values to read.
template <class T>
std::vector<T> to_vector(const at::Tensor& t) {
  std::vector<T> values;
  detail::ValueSink sink;
  sink.reserve = [&](size_t count) { values.reserve(count); };
  sink.append = [&](const Value& value) {
    const std::optional<T> result = detail::converted<T>(value);
    if (result) values.push_back(*result);
    return result.has_value();
  };
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double> ||
                std::is_same_v<T, int64_t> || std::is_same_v<T, int32_t> ||
                std::is_same_v<T, uint8_t>) {
    sink.same_dtype = c10::CppTypeToScalarType<T>::value;
    sink.append_same = [&](const char* elements, size_t count) {
      values.resize(values.size() + count);
      std::memcpy(&values[values.size() - count], elements, count * sizeof(T));
    };
  }
  detail::read_values(t, sink);
  return values;
}

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/source/open.hpp"

namespace lovely::detail {

LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink) {
  const QuietScope quiet;
  const Classified it = classify(t);
  if (it.facts.state == Summary::State::Empty) return;
  require_values("to_vector", it.facts);
  const RawOperatorScope raw;
  const bool pairs = dtype_of(it.tensor).family == Family::Float4;
  TORCH_CHECK_VALUE(it.facts.numel < int64_t{1} << 48,
                    "lovely::to_vector: the values must fit in memory, ", "but there are ",
                    it.facts.numel.value_or(0));
  sink.reserve(static_cast<size_t>(it.facts.numel.value_or(0)) * (pairs ? 2 : 1));
  if (it.tensor.scalar_type() == sink.same_dtype) {
    return open_source(it)->for_each_run(
        [&](Encoding, const char* elements, size_t count) { sink.append_same(elements, count); });
  }
  int64_t index = 0;
  open_source(it)->for_each_value([&](const Value& value) {
    TORCH_CHECK_VALUE(sink.append(value),
                      "lovely::to_vector: each value must fit the target type, ", "but element ",
                      index, " is ", NumberWriter(Options{})(value));
    ++index;
  });
}

}  // namespace lovely::detail
#endif
