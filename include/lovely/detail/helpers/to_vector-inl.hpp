// The definitions of what lovely/to_vector.hpp declares.
#pragma once

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/helpers/value_sink.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/numeric/encoding.hpp"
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
  int64_t index = 0;
  subject.source->for_each_value([&](const Value& value) {
    TORCH_CHECK_VALUE(sink.append(value),
                      "lovely::to_vector: each value must fit the target type, but element ", index,
                      " is ", NumberWriter(Options{})(value));
    ++index;
  });
}

LOVELY_END_DETAIL

namespace lovely::detail {

LOVELY_API void read_values(const at::Tensor& t, const ValueSink& sink) {
  inspect(t, kValues, [&](const Subject& subject) { fill_sink(subject, sink); });
}

}  // namespace lovely::detail
