// The definitions of what lovely/to_vector.hpp declares.
#pragma once

#include <algorithm>
#include <array>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/helpers/value_sink.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/cpu/doubles.hpp"
#include "lovely/summary.hpp"
#include "lovely/to_vector.hpp"

LOVELY_BEGIN_DETAIL

inline void fill_sink(const Subject& subject, const ValueSink& sink) {
  const Facts& facts = subject.facts;
  require_values("to_vector", facts);
  if (facts.state == State::Empty) return;
  const int64_t numel = facts.numel.value_or(0);
  TORCH_CHECK_VALUE(numel < int64_t{1} << 48,
                    "lovely::to_vector: the values must fit in memory, but there are ", numel);
  sink.reserve(static_cast<size_t>(numel * facts.dtype->values_per_element()));
  if (subject.tensor.scalar_type() == sink.same_dtype) {
    return subject.source->for_each_run(
        [&](Encoding, const char* elements, size_t count) { sink.append_same(elements, count); });
  }
  constexpr size_t kPiece = 1024;
  std::array<double, kPiece> doubles;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  int64_t index = 0;
  const auto append_one = [&](const Value& value) {
    TORCH_CHECK_VALUE(sink.append(value),
                      "lovely::to_vector: each value must fit the target type, but element ", index,
                      " is ", NumberWriter(Options{})(value));
    ++index;
  };
  subject.source->for_each_run([&](Encoding encoding, const char* elements, size_t count) {
    if (encoding.complex || encoding.scalar == Scalar::U64 || !sink.append_doubles)
      return decode_run(encoding, elements, count, append_one);
    const size_t size = size_of(encoding);
    for (size_t done = 0; done < count; done += kPiece) {
      const char* piece = elements + done * size;
      const size_t length = std::min(kPiece, count - done);
      size_t fitted = 0;
      if (size == 8) {
        fitted = (encoding.scalar == Scalar::I64 ? sink.append_int64s : sink.append_doubles)(
            piece, length);
      } else {
        to_doubles(encoding.scalar, piece, length, doubles.data());
        fitted = sink.append_doubles(reinterpret_cast<const char*>(doubles.data()), length);
      }
      index += static_cast<int64_t>(fitted);
      if (fitted < length)
        append_one(decode_value(encoding, piece + fitted * size));  // This throws.
    }
  });
}

LOVELY_END_DETAIL

namespace lovely::detail {

LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink) {
  inspect(t, kValues, [&](const Subject& subject) { fill_sink(subject, sink); });
}

}  // namespace lovely::detail
