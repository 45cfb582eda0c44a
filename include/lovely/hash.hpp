// Fingerprints of tensors. People store them: docs/helpers.md fixes the bytes for good.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "lovely/detail/config.hpp"

namespace lovely {

/// XXH64, with seed 0, of the logical elements' bytes in row-major order. Python gets the same
/// number from `xxhash.xxh64(t.numpy().tobytes()).intdigest()`.
///
/// Strides, layout, device and the conjugate and negative bits do not matter; order does, and 0
/// differs from -0. It streams the logical size through at most 4 MiB on the host. Throws
/// c10::Error for a tensor without data.
LOVELY_API uint64_t hash_tensor_data(const at::Tensor& t);

/// Like hash_tensor_data, but also covers the dtype and the shape.
///
///     log << lovely::hash(weights);  // The same on every machine and in every release.
LOVELY_API uint64_t hash(const at::Tensor& t);

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/xxh64.hpp"

LOVELY_BEGIN_DETAIL

inline uint64_t hash_of_elements(const char* function, const Classified& it) {
  Summary facts = it.facts;
  if (facts.device == "meta") facts.state = Summary::State::Meta;
  const bool as_stored =
      (facts.state == Summary::State::Opaque ||
       (facts.state == Summary::State::Readable && dtype_of(it.tensor).family == Family::Float4));
  if (!as_stored) require_values(function, facts);
  TORCH_CHECK_VALUE(!as_stored || (facts.layout == "strided" && !it.tensor.is_neg()),
                    "lovely::", function, ": a tensor of ", facts.dtype,
                    " must be strided and not a negative view");
  Xxh64 stream;
  const auto add = [&](Encoding encoding, const char* elements, size_t count) {
    stream.add(elements, count * size_of(encoding));
  };
  const RawOperatorScope raw;
  if (as_stored) stored_bits(it).for_each_run(add);
  if (!as_stored && facts.state != Summary::State::Empty) open_source(it)->for_each_run(add);
  return stream.digest();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API uint64_t hash_tensor_data(const at::Tensor& t) {
  const detail::QuietScope quiet;
  return detail::hash_of_elements("hash_tensor_data", detail::classify(t));
}

LOVELY_API uint64_t hash(const at::Tensor& t) {
  const detail::QuietScope quiet;
  const detail::Classified it = detail::classify(t);
  const uint64_t elements = detail::hash_of_elements("hash", it);
  detail::Xxh64 stream;
  const auto add_sizes = [&](c10::IntArrayRef sizes) {
    for (const int64_t size : sizes) stream.add(static_cast<uint64_t>(size));
  };
  stream.add(it.facts.dtype.c_str(), it.facts.dtype.size() + 1);
  stream.add(it.facts.shape.size());
  if (it.kind == detail::Kind::Nested) {
    const detail::RawOperatorScope raw;
    add_sizes(it.facts.shape[0]);
    for (const at::Tensor& component : detail::nested_components(it.tensor))
      add_sizes(component.sizes());
  } else {
    add_sizes(it.facts.shape);
  }
  stream.add(elements);
  return stream.digest();
}

}  // namespace lovely
#endif
