// From a tensor's kind to the source of its values.
#pragma once

#include <memory>

#include "lovely/detail/classify/facts.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/libtorch/python.hpp"
#include "lovely/detail/source/decoders.hpp"
#include "lovely/detail/source/dense.hpp"
#include "lovely/detail/source/source.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/elements.hpp"
#include "lovely/detail/storage/file_data.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

inline bool is_copied_when_opened(const Classified& classified) {
  const at::Tensor& t = classified.tensor;
  return classified.facts.kind == Kind::Dense && !t.is_cpu() && t.numel() <= kSmallTensor &&
         !is_python_subclass(t);
}

/// The strided tensor that holds the values of a Dense, Zeros or Mkldnn one.
inline at::Tensor strided_tensor(const Classified& classified) {
  const at::Tensor& t = classified.tensor;
  if (classified.facts.kind == Kind::Zeros) return expanded_zero(t.scalar_type(), t.sizes());
  if (classified.facts.kind == Kind::Mkldnn) return t.to_dense();
  if (is_copied_when_opened(classified)) return copy_to_host(t);
  if (!is_python_subclass(t))
    return t.numel() <= kFileChunkBytes / t.element_size() ? in_memory(t) : t;
  // A bare view keeps the subclass's Python code from seeing our operators.
  at::Tensor bare = reinterpret(t, t.scalar_type());
  copy_negative_and_conjugate_bits(t, bare);
  return bare;
}

/// The elements of such a tensor as integers of the same size, whatever they mean.
inline DenseSource stored_bits(const Classified& classified) {
  const at::Tensor t = strided_tensor(classified);
  require_storage(t);
  return DenseSource({reinterpret(t, plain_dtype_of_size(t.element_size()))});
}

/// The values of a Readable tensor that is neither sparse nor nested.
LOVELY_PART_API DenseSource open_dense(const Classified& classified);

/// The values of a Readable tensor of any kind.
LOVELY_PART_API std::unique_ptr<Source> open_source(const Classified& classified);

/// The same from `copy`, if one was requested for a tensor that `is_copied_when_opened`.
inline std::unique_ptr<Source> open_source(const Classified& classified,
                                           const Readback::Ticket& copy) {
  return copy ? std::make_unique<DenseSource>(strided_source(copy.get())) : open_source(classified);
}

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/source/open-inl.hpp"
#endif
