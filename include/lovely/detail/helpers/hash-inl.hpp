// The definitions of what lovely/hash.hpp declares.
#pragma once

#include <string>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/helpers/xxh64.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/storage/components.hpp"
#include "lovely/hash.hpp"

LOVELY_BEGIN_DETAIL

inline uint64_t hash_of_elements(const char* function, Subject& subject) {
  Facts& facts = subject.facts;
  if (facts.is_meta()) facts.state = State::Meta;  // Even an empty one has no hash.
  // These dtypes have no element that is one number, so their bytes stand for them.
  const bool as_stored = facts.state == State::Opaque ||
                         (facts.state == State::Readable && facts.dtype->values_per_element() > 1);
  if (!as_stored) require_values(function, facts);
  LOVELY_ENSURE_VALUE(!as_stored || (facts.is_strided() && !subject.tensor.is_neg()),
                      "lovely::", function, ": a tensor of ", facts.dtype->name,
                      " must be strided and not a negative view");
  Xxh64 stream;
  const auto add = [&](Encoding encoding, const char* elements, size_t count) {
    stream.add(elements, count * size_of(encoding));
  };
  if (as_stored) {
    stored_bits(subject).for_each_run(add);
  } else if (subject.source) {
    subject.source->for_each_run(add);
  }
  return stream.digest();
}

inline uint64_t hash_with_dtype_and_shape(Subject& subject) {
  const uint64_t elements = hash_of_elements("hash", subject);
  const Facts& facts = subject.facts;
  Xxh64 stream;
  const auto add_sizes = [&](c10::IntArrayRef sizes) {
    for (const int64_t size : sizes) stream.add(static_cast<uint64_t>(size));
  };
  const std::string dtype(facts.dtype->name);
  stream.add(dtype.c_str(), dtype.size() + 1);
  stream.add(facts.shape.size());
  if (facts.kind == Kind::Nested) {
    add_sizes(facts.shape[0]);
    NestedComponents(subject.tensor).for_each([&](const at::Tensor& component) {
      add_sizes(component.sizes());
    });
  } else {
    add_sizes(facts.shape);
  }
  stream.add(elements);
  return stream.digest();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API uint64_t hash_tensor_data(const at::Tensor& t) {
  return detail::inspect(t, detail::kValues, [](detail::Subject& subject) {
    return detail::hash_of_elements("hash_tensor_data", subject);
  });
}

LOVELY_API uint64_t hash(const at::Tensor& t) {
  return detail::inspect(t, detail::kValues, detail::hash_with_dtype_and_shape);
}

}  // namespace lovely
