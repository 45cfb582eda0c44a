// The definitions of what lovely/to_vector.hpp declares.
#pragma once

#include <algorithm>
#include <array>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/helpers/value_sink.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/cpu/doubles.hpp"
#include "lovely/summary.hpp"
#include "lovely/to_vector.hpp"

LOVELY_BEGIN_DETAIL

/// So many values are converted at a time, in the first-level cache.
inline constexpr size_t kPiece = 2048;

/// Checking the ends of the range is far quicker than checking each value.
inline bool append_if_range_fits(const ValueSink& sink, Scalar scalar, const char* elements,
                                 size_t count) {
  const auto range_fits = [&](Scalar lane, const void* lanes) {
    const BlockSums found =
        kernels_for(best_isa(), lane)
            .scan_any(
                {static_cast<const char*>(lanes), count,
                 reinterpret_cast<uintptr_t>(elements) + kPiece * size_of(scalar), size_of(scalar)},
                {});
    const int64_t nan = static_cast<int64_t>(count) - found.finite - found.pos_inf - found.neg_inf;
    return (found.finite == 0 || (sink.fits(found.min) && sink.fits(found.max))) &&
           (nan == 0 || sink.fits(Number(not_a_number()))) &&
           (found.pos_inf + found.neg_inf == 0 || sink.fits(Number(infinity())));
  };
  if (scalar == Scalar::I64) {
    if (!range_fits(scalar, elements)) return false;
    sink.append_int64s(reinterpret_cast<const int64_t*>(elements), count);
    return true;
  }
  std::array<double, kPiece> doubles;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const bool is_lanes = scalar == Scalar::F32 || scalar == Scalar::I32;
  if (is_lanes && !range_fits(scalar, elements)) return false;
  to_doubles(scalar, elements, count, doubles.data());
  if (!is_lanes && !range_fits(Scalar::F64, doubles.data())) return false;
  sink.append_doubles(doubles.data(), count);
  return true;
}

inline void fill_sink(const Subject& subject, const ValueSink& sink) {
  const Facts& facts = subject.facts;
  require_values("to_vector", facts);
  if (facts.state == State::Empty) return;
  const int64_t numel = facts.numel.value_or(0);
  LOVELY_ENSURE_VALUE(numel < int64_t{1} << 48,
                      "lovely::to_vector: the values must fit in memory, but there are ", numel);
  sink.reserve(static_cast<size_t>(numel * facts.dtype->values_per_element()));
  if (subject.tensor.scalar_type() == sink.same_dtype) {
    return subject.source->for_each_run(
        [&](Encoding, const char* elements, size_t count) { sink.append_same(elements, count); });
  }
  int64_t index = 0;
  const auto append_one = [&](const Value& value) {
    LOVELY_ENSURE_VALUE(sink.append(value),
                        "lovely::to_vector: each value must fit the target type, but element ",
                        index, " is ", NumberWriter(Options{})(value));
    ++index;
  };
  subject.source->for_each_run([&](Encoding encoding, const char* elements, size_t count) {
    if (encoding.complex || encoding.scalar == Scalar::U64 || !sink.append_doubles)
      return decode_run(encoding, elements, count, append_one);
    for (size_t done = 0; done < count; done += kPiece) {
      const char* piece = elements + done * size_of(encoding);
      const size_t length = std::min(kPiece, count - done);
      if (append_if_range_fits(sink, encoding.scalar, piece, length)) {
        index += static_cast<int64_t>(length);
      } else {
        decode_run(encoding, piece, length, append_one);
      }
    }
  });
}

LOVELY_END_DETAIL

namespace lovely::detail {

LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink) {
  inspect(t, kValues, [&](const Subject& subject) { fill_sink(subject, sink); });
}

}  // namespace lovely::detail
